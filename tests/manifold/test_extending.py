import copy

import numpy as np
import pytest
from scipy.sparse.csgraph import dijkstra

from tastemap.manifold import Isomap, PrunedIsomap, eigen, geodesic_updates, scaling
from tastemap.manifold.diagnostics import procrustes
from tastemap.manifold.geodesics import compute_geodesics
from tastemap.manifold.shapes import swiss_roll

RNG = np.random.default_rng(0)
POINT_SETS = {
    "roll": swiss_roll(400).points,
    "cloud": RNG.normal(size=(400, 20)),
    "ties and duplicates": RNG.integers(0, 7, (400, 3)).astype(float),
    "clusters": RNG.normal(size=(400, 3)) + 12 * RNG.integers(0, 2, (400, 3)),
}
each_point_set = pytest.mark.parametrize("points", POINT_SETS.values(), ids=POINT_SETS)


@pytest.fixture(autouse=True)
def always_repair(monkeypatch):
    """In graphs this small, most waves change enough paths to be computed again."""
    monkeypatch.setattr(geodesic_updates, "MAX_REPAIRED_FRACTION", 1)


def fit_incrementally(model, points):
    model.fit(points[:4])
    for wave in np.split(points[4:], [1, 1, 30, 250, 300, 395]):
        model = model.extended(wave)
    return model


@each_point_set
@pytest.mark.parametrize("transformer_class", [Isomap, PrunedIsomap])
def test_waves_give_the_batch_geodesics(transformer_class, points):
    incremental, batch = (
        fit_incrementally(transformer_class(6, 3), points),
        transformer_class(6, 3).fit(points),
    )
    np.testing.assert_allclose(incremental.geodesics_, batch.geodesics_, rtol=1e-6)
    np.testing.assert_allclose(batch.geodesics_, dijkstra(batch.graph_), rtol=1e-5)
    assert procrustes(incremental.embedding_, batch.embedding_) < 1e-8
    assert incremental.notes_ == batch.notes_


@each_point_set
def test_waves_with_landmarks(points):
    incremental = fit_incrementally(Isomap(6, n_landmarks=50), points)
    expected = compute_geodesics(Isomap(6).fit(points).graph_, incremental.landmarks_)
    np.testing.assert_allclose(incremental.geodesics_, expected, rtol=1e-6)
    assert incremental.notes_["landmarks"] == 50


def test_growing_past_the_limit_moves_to_landmarks(monkeypatch):
    monkeypatch.setattr(scaling, "EXACT_POINTS", 350)
    monkeypatch.setattr(scaling, "LANDMARKS", 40)
    incremental = fit_incrementally(Isomap(), POINT_SETS["roll"])
    assert incremental.geodesics_.shape == (400, 40)
    np.testing.assert_array_equal(
        incremental.geodesics_, compute_geodesics(incremental.graph_, incremental.landmarks_)
    )


def test_an_update_starts_paths_only_from_arrivals_and_leaves_the_old_fit(monkeypatch):
    points, sources = POINT_SETS["cloud"], []
    old = Isomap(6, 3).fit(points[:390])
    before = copy.deepcopy(old)

    def record_sources(graph, starts):
        sources.extend(starts)
        return compute_geodesics(graph, starts)

    monkeypatch.setattr("tastemap.manifold.geodesic_updates.compute_geodesics", record_sources)
    monkeypatch.setattr("tastemap.manifold.isomap.compute_geodesics", record_sources)
    new = old.extended(points[390:])
    assert sources == list(range(390, 400))
    # Some paths got longer, since edges were lost, and some got shorter.
    assert set(np.sign(new.geodesics_[:390, :390] - old.geodesics_).ravel()) == {-1, 0, 1}
    assert ((new.embedding_[:390] * old.embedding_).sum(axis=0) > 0).all()
    np.testing.assert_array_equal(old.geodesics_, before.geodesics_)
    np.testing.assert_array_equal(old.transform(points), before.transform(points))


def test_recomputed_geodesics_equal_repaired_ones(monkeypatch):
    points = POINT_SETS["roll"]
    old = Isomap(6).fit(points[:300])
    repaired = old.extended(points[300:])
    monkeypatch.setattr(geodesic_updates, "MAX_REPAIRED_FRACTION", 0)
    np.testing.assert_array_equal(old.extended(points[300:]).geodesics_, repaired.geodesics_)


@each_point_set
def test_warm_started_waves_stay_within_a_disparity_of_0_002(points, monkeypatch):
    monkeypatch.setattr(eigen, "MIN_WARM_START_SIZE", 0)
    model = Isomap(6, 3).fit(points[:350])
    for wave in np.split(points[350:], 5):
        model = model.extended(wave)
    assert procrustes(model.embedding_, Isomap(6, 3).fit(points).embedding_) < 0.002
