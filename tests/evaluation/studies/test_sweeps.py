import numpy as np

from tastemap.evaluation.studies.sweeps import permute_ratings, plan_sweep
from tastemap.ratings.synthetic import generate


def test_a_permutation_moves_rows_and_columns_and_no_rating():
    ratings = generate(40, 30, 500)
    permuted = permute_ratings(ratings, np.random.default_rng(0))
    assert list(permuted.users) != list(ratings.users)
    assert list(permuted.items) != list(ratings.items)
    assert permuted.sort_ids().to_frame().equals(ratings.to_frame())


def test_sweeps_fit_the_data_and_the_method(make_folds):
    small = make_folds(generate(40, 30, 500), folds=2)
    assert {p.setting for p in plan_sweep(small, "cosine", {})} == {"row", "order"}
    assert {p.level for p in plan_sweep(small, "lle", {}) if p.setting == "n_components"} == {
        2,
        4,
        8,
    }
    assert {p.fold for p in plan_sweep(small, "pca", {})} == {1, 2}
    assert {p.fold for p in plan_sweep(make_folds(generate(3000, 400, 500_000)), "pca", {})} == {1}
