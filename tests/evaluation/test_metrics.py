import numpy as np

from tastemap.evaluation.metrics import compute_exposure_metrics, compute_ndcg


def test_three_items_in_perfect_order_have_an_ndcg_of_exactly_one():
    assert compute_ndcg(np.ones((1, 3), dtype=bool), np.array([3]), cutoff=2) == 1


def test_exposure_metrics_on_a_worked_example():
    # The ten most popular of 40 items are 30 to 39.
    metrics = compute_exposure_metrics(np.array([[39, 30, 29], [39, 0, -1]]), np.arange(40))
    assert metrics == {"catalogue_coverage": 4 / 40, "popular_share": 3 / 5}
