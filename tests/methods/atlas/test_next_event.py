"""The ranker of the next event, on logs with planted order, baskets and repeats."""

import numpy as np
import pandas as pd
import pytest

import tastemap
from tastemap.methods.atlas.lists import model as list_model
from tastemap.methods.atlas.lists.next_events import EventSequence
from tastemap.ratings.sequences import compute_recency_ranks

ITEM_COUNT = 60


def read_events(rows):
    frame = pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"])
    return tastemap.read_ratings(frame.assign(timestamp=1.7e9 + frame.timestamp))


@pytest.fixture(scope="module")
def ring_model():
    """Each visit walks forward along a ring of items, so only direction tells what is next."""
    rng = np.random.default_rng(0)
    rows = [
        (user, (start + step) % ITEM_COUNT, start_time + 60 * step)
        for user in range(300)
        for start, start_time in zip(
            rng.integers(ITEM_COUNT, size=2), rng.uniform(0, 1e7, 2), strict=True
        )
        for step in range(5)
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(list_model, "MIN_FORWARD_LEARNING_PAIRS", 0)
        patch.setattr("tastemap.methods.atlas.lists.examples.MIN_RETURNING_USERS", 0)
        return tastemap.fit("atlas", read_events(rows))


def test_recency_ranks_count_later_times_and_sessions():
    log = read_events([(0, "a", 0), (0, "b", 9_000), (0, "c", 9_060), (0, "d", 9_060), (1, "a", 5)])
    positions, sessions = compute_recency_ranks(log)
    assert positions.tolist() == [2, 1, 0, 0, 0]
    assert sessions.tolist() == [1, 0, 0, 0, 0]


def test_a_query_sees_only_earlier_events_and_targets_the_rest_of_its_basket():
    log = read_events([(0, "a", 0), (0, "b", 9_000), (0, "c", 9_000), (0, "d", 9_000), (1, "a", 5)])
    sequence = EventSequence(log, np.random.default_rng(0))
    positions = np.sort(sequence.sample_positions(np.ones(5, bool), 10, repeats=False))
    assert positions.tolist() == [1, 2, 3]
    assert sequence.is_in_session(positions).tolist() == [False, True, True]
    columns = log.items, np.arange(4)
    histories = sequence.take_ranges(sequence.user_starts[positions], positions, *columns)
    targets = sequence.take_ranges(positions, sequence.basket_ends[positions], *columns)
    assert (histories.user_counts.tolist(), targets.user_counts.tolist()) == ([1, 2, 3], [3, 2, 1])
    assert (histories.find_pairs(targets) < 0).all()


def test_the_learnt_ranker_follows_the_direction_of_visits(ring_model):
    assert ring_model.notes["list_weights"] == "learnt on earlier windows"
    firsts = [ring_model.recommend(history=[item], n=1).item_id[0] for item in range(ITEM_COUNT)]
    assert firsts == [str((item + 1) % ITEM_COUNT) for item in range(ITEM_COUNT)]


def test_a_saved_model_gives_the_same_next_items(ring_model, tmp_path):
    ring_model.save(tmp_path / "model")
    expected = ring_model.recommend(user=3, history=[10, 11])
    assert tastemap.load(tmp_path / "model").recommend(user=3, history=[10, 11]).equals(expected)


def test_an_item_from_an_update_can_end_a_visit(ring_model):
    rows = pd.DataFrame({"user_id": "ann", "item_id": ["new", "7"], "timestamp": 1.71e9})
    assert "8" in set(ring_model.update(rows).recommend(history=["7", "new"]).item_id)
