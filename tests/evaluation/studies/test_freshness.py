from dataclasses import replace

import numpy as np
import pytest

from tastemap.evaluation.studies.freshness import measure_item_drift
from tastemap.ratings.synthetic import generate


def test_newcomers_of_other_tastes_move_the_items_more_than_as_many_of_the_same():
    ratings = generate(n_users=600, n_items=80, n_ratings=20_000)
    studied, same = ratings.take(ratings.user < 450), ratings.take(ratings.user >= 450)
    other = replace(same, value=np.where(same.item % 2, 6 - same.value, same.value))
    assert measure_item_drift(studied, studied, 0) == pytest.approx(0, abs=1e-9)
    assert measure_item_drift(studied, studied.merge(other), 0) > 0.05
    assert measure_item_drift(studied, studied.merge(same), 0) < 0.05
