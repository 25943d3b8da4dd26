from dataclasses import replace

import numpy as np
import pytest

from tastemap.errors import CannotFit
from tastemap.evaluation.studies.alignment import AlignmentTask, Systems, score_alignment
from tastemap.ratings.synthetic import generate

SYSTEMS = Systems.from_ratings(
    generate(n_users=300, n_items=160, n_ratings=15000, noise=0.2, signal=1.2), None, seed=0
)


def sum_squared_error(method, crossed, systems=SYSTEMS):
    return score_alignment(systems, AlignmentTask(method, crossed))["squared_error"].sum()


def test_the_systems_share_no_item_and_b_knows_no_held_out_user():
    assert not set(SYSTEMS.a.items) & {*SYSTEMS.b.items, *SYSTEMS.test.items}
    assert not set(SYSTEMS.test.users) & {*SYSTEMS.b.users, *SYSTEMS.linkable}


@pytest.mark.parametrize("method", ["laplacian", "lle"])
def test_planted_tastes_cross_over_and_more_links_help(method):
    fewest_links, *_, all_links = SYSTEMS.levels
    assert sum_squared_error(method, all_links) < sum_squared_error(method, fewest_links)
    assert sum_squared_error(method, all_links) < sum_squared_error("popular", all_links)


@pytest.mark.parametrize("method", ["laplacian", "svd", "pearson"])
def test_hidden_ratings_reach_no_prediction(method):
    # Against ratings below every prediction, the absolute error shows the predictions' sum.
    def sum_predictions(value):
        test = replace(SYSTEMS.test, value=np.full(len(SYSTEMS.test), value))
        errors = score_alignment(replace(SYSTEMS, test=test), AlignmentTask(method, 50))
        return errors["absolute_error"] + value * errors["ratings"]

    np.testing.assert_allclose(sum_predictions(0.0), sum_predictions(-30.0))


def test_systems_with_few_users_in_common_are_refused():
    with pytest.raises(CannotFit, match="5 user ids in common"):
        Systems.from_ratings(SYSTEMS.b, SYSTEMS.b.take(SYSTEMS.b.user < 5), 0)
