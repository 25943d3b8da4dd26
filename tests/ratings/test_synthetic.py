import numpy as np
import pytest
from scipy.spatial.distance import pdist

from tastemap import TastemapError
from tastemap.ratings.io.reading import read
from tastemap.ratings.synthetic import GENRES, generate, planted_tastes


def test_the_demo_is_labelled_long_tailed_and_timed():
    reading = read("demo")
    ratings = reading.ratings
    assert (len(ratings), ratings.shape, ratings.scale) == (30_000, (600, 300), (1, 5))
    assert reading.to_dict()["synthetic"]
    assert all("Synthetic" in title for title in ratings.catalogue.titles.values())
    assert tuple(ratings.genre_items) == GENRES
    assert ratings.has_times
    assert ratings.sort_ids() is ratings
    for counts in ratings.user_counts, ratings.item_counts:
        assert counts.max() > 3 * np.median(counts)


def test_the_seed_fixes_the_ratings():
    first, repeated, other = (generate(seed=seed).to_frame() for seed in (1, 1, 2))
    assert first.equals(repeated)
    assert not first.equals(other)


@pytest.mark.parametrize("size", [(1, 1, 1), (5, 4, 20), (50, 3, 50), (2000, 100_000, 200_000)])
def test_any_size_is_exact(size):
    ratings = generate(*size)
    assert (len(ratings.users), len(ratings)) == (size[0], size[2])


def test_an_impossible_size_is_refused():
    with pytest.raises(TastemapError, match="Cannot generate"):
        generate(2, 2, 5)


def test_curvature_bends_the_planted_square():
    def measure_geometry(**parameters):
        full = generate(200, 100, 20_000, **{"noise": 0, "bias": 0, "step": 0} | parameters)
        vectors = full.matrix().toarray()
        power = np.linalg.svd(vectors - vectors.mean(axis=0), compute_uv=False) ** 2
        planted = pdist(planted_tastes(200))
        is_near = planted < 0.3
        return power[:2].sum() / power.sum(), np.corrcoef(
            planted[is_near], pdist(vectors)[is_near]
        )[0, 1]

    flat, _ = measure_geometry(curvature=0)
    folded, local = measure_geometry(curvature=5)
    _, noise = measure_geometry(signal=0, noise=1)
    assert flat > 0.99
    assert folded < 0.4
    assert local > 0.95
    assert abs(noise) < 0.15
