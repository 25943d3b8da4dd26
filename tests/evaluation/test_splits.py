from dataclasses import replace

import numpy as np
import pytest

from tastemap.errors import TastemapError
from tastemap.evaluation.splits import SplitSettings, Splitter, mask_shared_pairs
from tastemap.ratings.synthetic import generate
from tests.events import make_log

RATINGS = generate(n_users=150, n_items=100, n_ratings=6000, seed=1)


def collect_pairs(ratings):
    return set(zip(ratings.users.ids[ratings.user], ratings.items.ids[ratings.item], strict=True))


def test_random_folds_test_every_rating_once():
    folds = [Splitter(RATINGS, SplitSettings(folds=3)).build_fold(n) for n in (1, 2, 3)]
    assert sorted(pair for fold in folds for pair in collect_pairs(fold.test)) == sorted(
        collect_pairs(RATINGS)
    )
    assert all(
        collect_pairs(fold.train) == collect_pairs(RATINGS) - collect_pairs(fold.test)
        for fold in folds
    )
    assert not mask_shared_pairs(folds[0].test, folds[0].train).any()
    assert mask_shared_pairs(folds[0].test, folds[1].train).all()


def test_a_split_by_time_has_one_cutoff():
    fold = Splitter(RATINGS, SplitSettings(split="time")).build_fold(1)
    assert fold.train.time.max() < fold.test.time.min()
    assert len(fold.test) == pytest.approx(0.2 * len(RATINGS), abs=5)


@pytest.mark.parametrize("split", ["time", "leave-last-out"])
def test_a_chronological_split_requires_times(split):
    with pytest.raises(TastemapError, match=f"split={split!r} needs times"):
        Splitter(
            replace(RATINGS, time=np.zeros(len(RATINGS))), SplitSettings(split=split)
        ).check_protocol()


def test_held_out_users_reveal_only_their_first_ratings():
    fold = Splitter(RATINGS, SplitSettings(split="users", reveal=4)).build_fold(2)
    assert not set(fold.train.users) & set(fold.revealed.users)
    assert fold.revealed.user_counts.max() == 4
    revealed_times, test_times = (
        part.to_frame().groupby("user_id").rated_at for part in (fold.revealed, fold.test)
    )
    assert (revealed_times.max().reindex(test_times.min().index) <= test_times.min()).all()


def test_a_test_file_that_repeats_the_training_ratings_is_refused():
    with pytest.raises(TastemapError, match="training ratings alone"):
        Splitter(RATINGS, SplitSettings(), RATINGS.take(RATINGS.user < 5)).check_protocol()


def test_training_set_is_timeless_unless_the_split_is_chronological():
    def is_timeless(ratings=RATINGS, test=None, **protocol):
        return Splitter(ratings, SplitSettings(**protocol), test).build_fold(1).train.timeless

    assert [is_timeless(split=split) for split in ("random", "users", "time")] == [
        True,
        True,
        False,
    ]
    for split in "random", "time":
        fold = Splitter(RATINGS, SplitSettings(split=split)).build_fold(1)
        assert is_timeless(fold.train, fold.test) == (split == "random")


def parse_log(tokens):
    """`ax3` is user a, item x, at time 3."""
    return make_log([(token[0], token[1], 1, float(token[2:])) for token in tokens.split()])


def format_pairs(ratings):
    return " ".join(sorted(map("".join, collect_pairs(ratings))))


@pytest.mark.parametrize(
    ("test_tokens", "timeless"),
    [
        ("az2 bz9", False),
        ("az1 bz9 cz0", False),
        ("cz9", False),
        ("az2 bz4", True),
        ("az1 bz5", True),
        ("az2 bznan", True),
        ("cz0", True),
    ],
)
def test_a_test_file_is_chronological_if_it_follows_each_users_history(test_tokens, timeless):
    splitter = Splitter(parse_log("ax1 bx5"), SplitSettings(), parse_log(test_tokens))
    assert splitter.build_fold(1).train.timeless == timeless


@pytest.mark.parametrize(("repeats", "expected_test"), [(False, "aw"), (True, "aw cx")])
def test_leave_last_out_fits_on_neither_of_the_last_two_events(repeats, expected_test):
    log = parse_log("az1 ay2 ax3 aw4 bx8 by9 cx5 cy6 cx7")
    splitter = Splitter(replace(log, repeats=repeats), SplitSettings(split="leave-last-out"))
    fold = splitter.build_fold(1)
    assert len(splitter) == 1
    assert (format_pairs(fold.train), fold.train.event_count) == ("ay az bx by cx", 5)
    assert format_pairs(fold.validation) == "ax cy"
    assert format_pairs(fold.revealed) == "ax ay az cx cy"
    assert format_pairs(fold.test) == expected_test
    assert not fold.train.timeless


def test_leave_last_out_needs_a_user_with_three_events():
    with pytest.raises(TastemapError, match="a user needs three"):
        Splitter(parse_log("ax1 ay2"), SplitSettings(split="leave-last-out")).check_protocol()
