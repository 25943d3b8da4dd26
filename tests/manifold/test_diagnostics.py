import numpy as np
import pytest
from scipy import spatial
from sklearn.manifold import trustworthiness

from tastemap.manifold import PCA, Isomap, diagnostics, nearest
from tastemap.manifold.diagnostics import Reference, embedding_diagnostics
from tastemap.manifold.shapes import swiss_roll

ROLL = swiss_roll(600)
PROJECTION = PCA().fit_transform(ROLL.points)


@pytest.mark.parametrize(("sample", "tolerance"), [(600, 1e-6), (128, 0.02)])
def test_trustworthiness_and_continuity_equal_scikit_learn(sample, tolerance):
    reference = Reference(ROLL.points, 10, sample=sample)
    assert embedding_diagnostics(reference, PROJECTION)["trustworthiness"] == pytest.approx(
        trustworthiness(ROLL.points, PROJECTION, n_neighbors=10), abs=tolerance
    )
    assert embedding_diagnostics(reference, PROJECTION)["continuity"] == pytest.approx(
        trustworthiness(PROJECTION, ROLL.points, n_neighbors=10), abs=tolerance
    )


def test_constant_embedding_scores_poorly():
    assert (
        embedding_diagnostics(Reference(ROLL.points), np.zeros((600, 2)))["trustworthiness"] < 0.6
    )
    assert embedding_diagnostics(Reference(ROLL.points), np.zeros((600, 2)))["continuity"] < 0.6


def test_residual_variance():
    reference, model = Reference(ROLL.points, sample=600), Isomap().fit(ROLL.points)
    distances = spatial.distance.cdist(PROJECTION, PROJECTION)
    expected = 1 - np.corrcoef(model.geodesics_.ravel(), distances.ravel())[0, 1] ** 2
    assert embedding_diagnostics(reference, PROJECTION)["residual_variance"] == pytest.approx(
        expected, abs=1e-4
    )
    assert embedding_diagnostics(reference, model.embedding_)["residual_variance"] < 0.005


@pytest.mark.parametrize("dimension", [1, 2, 5])
def test_intrinsic_dimension(dimension):
    rng = np.random.default_rng(0)
    points = (
        rng.normal(size=(1500, dimension)) @ np.linalg.qr(rng.normal(size=(9, 9)))[0][:dimension]
    )
    assert diagnostics.estimate_intrinsic_dimension(nearest(points, 10)) == pytest.approx(
        dimension, rel=0.1
    )


def test_component_count():
    assert diagnostics.count_components(nearest(np.c_[[0, 1, 10, 11, 20, 21]], 1)) == 3


def test_hubness():
    skewness, largest = diagnostics.measure_hubness(
        nearest(np.vstack([np.zeros(30), np.eye(30)]), 1)
    )
    assert skewness > 5
    assert largest == 1


def test_short_circuits_are_the_planted_edges():
    indices, distances = nearest(swiss_roll().points, 10)
    assert diagnostics.find_short_circuits((indices, distances)).mean() < 0.005
    indices[:20, -1] = nearest(swiss_roll().flat, 500)[0][:20, -1]
    assert diagnostics.find_short_circuits((indices, distances))[:20, -1].all()


def test_collapse_is_the_fraction_of_collapsed_points():
    neighbors, collapsed = nearest(ROLL.points, 10), ROLL.flat.copy()
    collapsed[:, :] *= np.where(collapsed[:, :1] < np.median(collapsed[:, 0]), 0, 1)
    assert diagnostics.measure_collapse(ROLL.flat, neighbors) == 0
    assert diagnostics.measure_collapse(collapsed, neighbors) > 0.45


def test_procrustes_and_subspace_angle():
    expected = spatial.procrustes(ROLL.flat, PROJECTION)[2]
    assert diagnostics.procrustes(ROLL.flat, PROJECTION) == pytest.approx(expected)
    tilted = np.array([[1, 0], [0, np.cos(0.3)], [0, np.sin(0.3)]])
    assert diagnostics.subspace_angle(np.eye(3)[:, :2], tilted) == pytest.approx(0.3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "points", [np.ones((9, 2)), np.eye(2), np.eye(3), np.eye(3)[[0, 1, 2] * 20]]
)
def test_degenerate_input_gives_numbers_or_nan(points):
    reference = Reference(points)
    values = diagnostics.graph_diagnostics(reference)
    values |= diagnostics.embedding_diagnostics(reference, points)
    assert len(values) == 9
    assert not np.isinf(list(values.values())).any()
