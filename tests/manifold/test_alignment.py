import numpy as np
import pytest
from scipy.stats import ortho_group

from tastemap.errors import CannotFit, TastemapError
from tastemap.manifold import align, nearest
from tastemap.manifold.shapes import swiss_roll

ROLL = swiss_roll(600)


@pytest.mark.parametrize("kind", ["laplacian", "lle"])
def test_rotated_copies_align(kind):
    order = np.random.default_rng(0).permutation(600)
    rotated = ROLL.points[order] @ ortho_group.rvs(7, random_state=0)[:3] + 5
    first, second = align(ROLL.points, rotated, (order[:30], np.arange(30)), kind, 10, 3)
    np.testing.assert_allclose(first[order], second, atol=1e-5)


@pytest.mark.parametrize("kind", ["laplacian", "lle"])
def test_unpaired_points_are_embedded_near_their_counterparts(kind):
    """The sides share 100 points of 600; one sees the roll, the other its flat map."""
    rolled, flat = swiss_roll(1100)
    pairs = np.arange(500, 600), np.arange(100)
    first, second = align(rolled[:600], flat[500:], pairs, kind, 8, 6)
    np.testing.assert_array_equal(first[500:], second[:100])
    nearest_indices = nearest(second, 1, first[:500])[0][:, 0]
    assert np.median(np.linalg.norm(flat[500:][nearest_indices] - flat[:500], axis=1)) < 2


@pytest.mark.parametrize(
    ("pairs", "kind", "error", "message"),
    [
        (([], []), "laplacian", CannotFit, "known on both"),
        (([600], [0]), "laplacian", TastemapError, "pairs"),
        (([0], [0]), "laplace", TastemapError, "laplacian"),
    ],
)
def test_invalid_arguments_are_rejected(pairs, kind, error, message):
    with pytest.raises(error, match=message):
        align(ROLL.points, ROLL.points, pairs, kind)
