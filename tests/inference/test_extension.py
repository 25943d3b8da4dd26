"""A method that is fitted on a sample and extended has the items and counts of all users."""

import numpy as np
import pytest

import tastemap
from helpers import parametrize_methods
from tastemap.inference.extension import extend_method
from tastemap.inference.model import Model
from tastemap.methods.registry import list_default_methods
from tastemap.ratings.partitioning import Partitioning
from tastemap.ratings.synthetic_clicks import generate_clicks


@pytest.fixture(scope="module")
def log():
    return generate_clicks(200, 500, 5_000)


def fit_on_sample(name, ratings, **settings):
    indices = Partitioning(0.25, 4).assign_users(ratings.users)[ratings.user]
    sample, *other_partitions = (ratings.take(indices == index) for index in range(4))
    assert len(sample.items) < len(ratings.items)
    return Model(
        name, extend_method(tastemap.fit(name, sample, **settings).method, other_partitions, 3)
    )


def align_items(model, values, items):
    return values[model.ratings.items.get_rows(items)]


def test_counts_are_those_of_all_users(log):
    model = fit_on_sample("popular", log)
    assert (
        align_items(model, model.method.item_counts, log.items).tolist() == log.item_counts.tolist()
    )
    expected = tastemap.fit("popular", log).method.counts
    actual = align_items(model, model.method.counts, log.items)
    # Each partition down-weights its own most active user.
    assert np.abs(actual - expected).sum() < 0.05 * expected.sum()


def test_trends_are_those_of_all_users(log):
    model = fit_on_sample("trending", log, half_life=20)
    expected = tastemap.fit("trending", log, half_life=20).method.counts
    actual = align_items(model, model.method.counts, log.items)
    assert np.abs(actual - expected).sum() < 0.1 * expected.sum()


def test_the_added_histories_are_not_users_and_are_few(log):
    model = fit_on_sample("popular", log)
    sample_size = len(model.ratings.without_guests())
    assert set(Partitioning(0.25, 4).assign_users(model.recommend_all().user_id)) == {0}
    assert len(model.ratings) - sample_size < sample_size / 4 + len(log.items)


@pytest.mark.parametrize("name", parametrize_methods(list_default_methods("clicks")))
def test_an_item_outside_the_sample_has_neighbors(log, name):
    model = fit_on_sample(name, log)
    item = model.ratings.items.ids[-1]
    assert item not in model.ratings.without_guests().compact().items
    assert len(model.similar_items(item)) == len(model.recommend(history=[item])) == 10
