"""The gate's comparisons, on small data with known answers."""

from dataclasses import replace
from itertools import chain

import numpy as np
import pandas as pd
import pytest

from tastemap.evaluation import losses
from tastemap.evaluation.losses import Loss, LossPolicy
from tastemap.evaluation.statistics import PairedScores
from tastemap.evaluation.windows import DAY
from tastemap.inference.conditions import parse_conditions
from tastemap.inference.rules import Rules
from tastemap.ratings.catalogue import Catalogue
from tastemap.ratings.ids import Vocabulary
from tastemap.ratings.table import Ratings

ITEM_IDS = [f"i{number:02}" for number in range(60)]
IN_STOCK = Rules(where=parse_conditions("in_stock=true"))


def make_log(days, item_offset=0, repeats=1, is_timed=True):
    """On each day, 50 users take one item. No pair occurs on two days."""
    day, user = (np.repeat(grid.ravel(), repeats) for grid in np.meshgrid(days, range(50)))
    users = Vocabulary.from_ids(f"u{number:02}" for number in range(50))
    item = (day + user + item_offset) % 60
    time = day * float(DAY) if is_timed else None
    columns = user, item, np.ones(len(user)), time
    return Ratings.from_rows(
        users, Vocabulary.from_ids(ITEM_IDS), *columns, feedback="clicks"
    ).compact()


def make_shop(listed=60, in_stock=60, filled=60):
    titles = {id_: id_.upper() for id_ in ITEM_IDS[:listed]}
    stock = {id_: index < in_stock for index, id_ in enumerate(ITEM_IDS[: min(listed, filled)])}
    catalogue = Catalogue(titles, columns={"title": titles, "in_stock": stock})
    return make_log(range(20)).with_catalogue(catalogue)


def find_source_failures(published, candidate):
    return LossPolicy().find_failures(chain(*losses.compare_sources(published, candidate)))


@pytest.mark.parametrize("days", [range(20), range(27), range(7, 27), range(19, 39), range(3, 20)])
def test_growing_and_rolling_exports_pass(days):
    assert not find_source_failures(make_log(range(20)), make_log(days))


@pytest.mark.parametrize(
    ("candidate", "expected"),
    [
        (make_log(range(10)), "500 of 1,000 are gone and 0 are new, a loss of 50%"),
        (make_log(range(10, 21)), "450 of 950 are gone and 50 are new, a loss of 47%"),
        (make_log(range(40, 42)), "1,000 of 1,000 are gone and 100 are new"),
        (make_log(range(20), item_offset=20), "1,000 of 1,000 are gone and 1,000 are new"),
        (make_log(range(7, 27), is_timed=False), "350 of 1,000 are gone and 350 are new"),
    ],
    ids=["newest rows lost", "oldest rows lost", "only new days", "other ids", "no times"],
)
def test_lost_pairs_and_events_are_counted(candidate, expected):
    pairs, events = find_source_failures(make_log(range(20)), candidate)
    assert pairs.startswith(f"pairs of user and item: {expected}")
    assert events.startswith(f"events: {expected}")


def test_lost_repeats_are_lost_events_only():
    assert find_source_failures(make_log(range(20), repeats=2), make_log(range(20))) == [
        "events: 1,000 of 2,000 are gone and 0 are new, a loss of 50% (the limit is 20%)"
    ]


def test_losses_add_up_until_they_are_replaced():
    loss = Loss.from_counts("ratings", 100, 15, 0)
    assert not LossPolicy().find_failures([loss])
    policy = LossPolicy(carried_losses=LossPolicy().carry_losses([loss]))
    assert "a loss of 28% together with earlier versions" in policy.find_failures([loss])[0]
    assert policy.carry_losses([Loss.from_counts("ratings", 85, 0, 20)]) == {}


def test_max_loss_raises_every_lower_limit():
    loss = Loss.from_counts("titles", 100, 40, 0, losses.ITEM_ROW_LIMIT)
    assert [len(LossPolicy(limit).find_failures([loss])) for limit in (0.2, 0.4)] == [1, 0]
    assert not LossPolicy(1).find_failures([Loss.from_counts("ratings", 100, 100, 0)])


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ({"listed": 50, "in_stock": 25}, []),
        ({"listed": 30}, ["rows of the items table"]),
        ({"filled": 0}, ["cells of the column 'in_stock'", "eligible items"]),
        ({"in_stock": 15}, ["eligible items"]),
    ],
)
def test_damage_to_the_items_table_is_named(sizes, expected):
    published, candidate = make_shop(), make_shop(**sizes)
    eligible = losses.compare_eligible_items(published, IN_STOCK, candidate, IN_STOCK, False)
    messages = LossPolicy().find_failures(
        [*losses.compare_item_tables(published, candidate), eligible]
    )
    assert [message.partition(":")[0] for message in messages] == expected


@pytest.mark.parametrize(
    ("rules", "is_only_edited", "expected"),
    [
        (Rules(exclude=tuple(ITEM_IDS[6:])), False, 0),
        (Rules(exclude=tuple(ITEM_IDS)), False, 1),
        (Rules(only=tuple(ITEM_IDS[:6])), True, 0),
        (Rules(only=tuple(ITEM_IDS[:6])), False, 0.9),
        (Rules(only=()), True, 1),
    ],
)
def test_an_edited_rule_may_narrow_the_items_but_not_to_none(rules, is_only_edited, expected):
    shop, published_rules = make_shop(), Rules(only=tuple(ITEM_IDS))
    if rules.only is None:
        rules = replace(rules, only=published_rules.only)
    loss = losses.compare_eligible_items(shop, published_rules, shop, rules, is_only_edited)
    assert loss.lost_fraction == pytest.approx(expected)


def test_full_lists_exclude_each_users_history_unless_repeats_are_allowed():
    log, rules = make_log(range(1)), Rules(only=tuple(ITEM_IDS[:10]))
    assert losses.estimate_full_lists(log, rules, 10) == 0.8
    assert losses.estimate_full_lists(replace(log, repeats=True), rules, 10) == 1


@pytest.mark.parametrize(
    ("popular", "ease", "user_count", "is_blocked"),
    [(0, 0, 2000, True), (0, 0.05, 2000, False), (0.1, 0.1, 2000, False), (0, 0, 10, False)],
    ids=["collapse", "half of the lead", "popular catches up", "too few users"],
)
def test_only_a_significant_collapse_of_the_lead_blocks(popular, ease, user_count, is_blocked):
    rng = np.random.default_rng(0)

    def make_scores(*gains):
        rows = pd.DataFrame({"user_id": np.repeat(range(user_count), 2), "lists": 1})
        rows["method"] = ["popular", "ease"] * user_count
        rows["ndcg"] = rng.uniform(0, 0.5, len(rows)) + np.tile(gains, user_count)
        return PairedScores.from_user_rows(rows, "ndcg@10")

    result = losses.compare_leads(
        make_scores(0, 0.1), "ease", make_scores(popular, ease), "ease", "folds"
    )
    assert bool(LossPolicy().find_failures(result)) == is_blocked
