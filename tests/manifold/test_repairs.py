import numpy as np
import pytest

from tastemap.manifold import AdaptiveIsomap, Isomap, PrunedIsomap, RobustIsomap, TornIsomap
from tastemap.manifold.diagnostics import Reference, embedding_diagnostics, procrustes
from tastemap.manifold.shapes import cylinder, sheet, swiss_roll, uneven_roll

each_seed = pytest.mark.parametrize("seed", range(3))


def measure_disparity(model, shape):
    return procrustes(model.fit_transform(shape.points)[: len(shape.flat)], shape.flat)


@each_seed
@pytest.mark.parametrize("transformer_class", [RobustIsomap, PrunedIsomap])
def test_short_circuits_are_removed(transformer_class, seed):
    roll = swiss_roll(short_circuits=3, seed=seed)
    assert (
        measure_disparity(transformer_class(), roll)
        < 0.01
        < 0.3
        < measure_disparity(Isomap(), roll)
    )


@pytest.mark.parametrize("transformer_class", [RobustIsomap, PrunedIsomap, TornIsomap])
@pytest.mark.parametrize("shape", [swiss_roll(), sheet()], ids=["roll", "sheet"])
def test_a_clean_surface_is_unchanged(transformer_class, shape):
    repaired, baseline = transformer_class().fit(shape.points), Isomap().fit(shape.points)
    assert (repaired.graph_ != baseline.graph_).nnz == 0
    assert procrustes(repaired.embedding_, baseline.embedding_) < 0.001


def test_the_shift_is_the_least_that_makes_the_kernel_valid():
    model = RobustIsomap().fit(cylinder(300).points)
    centring = np.eye(300) - 1 / 300
    values = np.linalg.eigvalsh(-0.5 * centring @ model.geodesics_**2 @ centring)
    assert model.notes_["kernel_shift"] == pytest.approx(-values[0], rel=1e-4)
    np.testing.assert_allclose((model.embedding_**2).sum(0), values[:-3:-1] - values[0], rtol=1e-4)


@each_seed
def test_a_torn_cylinder_unrolls_and_takes_new_points(seed):
    points = cylinder(1200, seed).points
    reference = Reference(points)

    def score(model):
        coordinates = model.fit(points[:1000]).transform(points)
        return embedding_diagnostics(reference, coordinates)["trustworthiness"]

    assert score(TornIsomap()) > 0.995 > 0.92 > score(Isomap())


@each_seed
def test_an_uneven_roll_unrolls_with_no_k_given(seed):
    roll = uneven_roll(seed=seed)
    best_fixed = min(measure_disparity(Isomap(k), roll) for k in (5, 7, 10, 30))
    assert measure_disparity(AdaptiveIsomap(), roll) < min(best_fixed, 0.002)
