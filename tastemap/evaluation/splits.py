"""Train-test splits. No information about a fold's test ratings reaches its training set."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from tastemap._utils.arrays import Bools, Floats
from tastemap._utils.option_names import format_option
from tastemap._utils.options import Options
from tastemap.errors import TastemapError
from tastemap.ratings.sequences import sort_events
from tastemap.ratings.table import Ratings

LEAVE_LAST_OUT = "leave-last-out"


class SplitSettings(Options):
    split: Annotated[
        Literal["random", "time", "users", "leave-last-out"],
        Field(description="Hold out random or the latest ratings, users, or each one's last item."),
    ] = "random"
    folds: Annotated[
        int, Field(ge=1, le=100, description="Folds; 1 means a single split by `test_share`.")
    ] = 5
    test_share: Annotated[
        float, Field(gt=0, lt=1, description="The share held out by time, or by a single split.")
    ] = 0.2
    reveal: Annotated[int, Field(ge=1, description="First ratings that a held-out user shows.")] = (
        10
    )
    tune: Annotated[
        int, Field(ge=0, description="Trials for each method's settings, in each genre and fold.")
    ] = 0
    tune_for: Annotated[
        Literal["ndcg", "rmse"], Field(description="What the trials optimise: lists or ratings.")
    ] = "ndcg"
    seed: Annotated[int, Field(ge=0, lt=2**32, description="Seeds every random choice.")] = 0


@dataclass(frozen=True)
class Fold:
    train: Ratings
    """Its rating scale is inferred from the training ratings alone."""
    test: Ratings
    """Has the data set's `liked_from`, so that relevance is the same in every fold."""
    revealed: Ratings | None = None
    """The histories from which the test users are folded in, if they differ from `train`."""
    in_session: bool = False
    """Whether each test event directly follows its user's history."""
    excluded: Ratings | None = None
    """The items to omit from each user's list, even where repeats are allowed."""
    validation: Ratings | None = None
    """Events between `train` and `test` for tuning. If None, tuning splits `train` itself."""
    scores_all_users: bool = False


@dataclass(frozen=True)
class Splitter:
    """The folds of one data set. With `test`, all of `ratings` is the one training set."""

    ratings: Ratings
    protocol: SplitSettings
    test: Ratings | None = None

    def __len__(self) -> int:
        is_single = self.test is not None or self.protocol.split in ("time", LEAVE_LAST_OUT)
        return 1 if is_single else self.protocol.folds

    def build_fold(self, number: int) -> Fold:
        """Build fold `number`, counted from 1."""
        ratings = self.ratings
        protocol = self.protocol
        if self.test is not None:
            test = replace(self.test, liked_from=ratings.liked_from, repeats=ratings.repeats)
            test = filter_test_set(test, ratings)
            return Fold(replace(ratings, timeless=not _is_chronological(ratings, test)), test)
        if protocol.split == LEAVE_LAST_OUT:
            return self._build_leave_last_out_fold()
        if protocol.split == "time":
            cutoff = self._find_cutoff()
            train = replace(ratings.take_until(cutoff), timeless=False)
            return Fold(train, filter_test_set(ratings.take_after(cutoff), train))

        test_mask = self._draw_test_events(number)
        train = replace(ratings.take_events(~test_mask).resolve_scale(), timeless=True)
        if protocol.split == "users":
            reveal_mask = mask_first_events(ratings, protocol.reveal, protocol.seed)
            test = ratings.take_events(test_mask & ~reveal_mask)
            revealed = ratings.take_events(test_mask & reveal_mask)
            return Fold(train, filter_test_set(test, revealed), revealed)
        test = ratings.take_events(test_mask)
        splits_pairs = ratings.log is None or not ratings.repeats
        return Fold(train, test if splits_pairs else filter_test_set(test, train))

    def _build_leave_last_out_fold(self) -> Fold:
        """Test on each user's last event, and validate on the previous one. The fit sees neither.

        Guest sessions, and users with fewer than three events, stay wholly in the training set.
        """
        ratings = self.ratings
        self._require_times()
        order = sort_events(ratings, np.random.default_rng(self.protocol.seed))
        user = ratings.user[ratings.events.pair]
        event_counts = np.bincount(user, minlength=len(ratings.users))
        is_tested = (event_counts >= 3) & ~ratings.guests
        ends = np.cumsum(event_counts)[is_tested]
        test_mask, validation_mask = np.zeros((2, len(order)), dtype=bool)
        test_mask[order[ends - 1]] = True
        validation_mask[order[ends - 2]] = True
        train = ratings.take_events(~test_mask & ~validation_mask).resolve_scale()
        revealed = ratings.take_events(is_tested[user] & ~test_mask)
        return Fold(
            replace(train, timeless=False),
            filter_test_set(ratings.take_events(test_mask), revealed),
            revealed,
            in_session=True,
            validation=filter_test_set(ratings.take_events(validation_mask), train),
            scores_all_users=True,
        )

    def _draw_test_events(self, number: int) -> Bools:
        """Draw users, events or pairs. Guest sessions always stay in the training set."""
        ratings = self.ratings
        is_eligible = ~ratings.guests
        if self.protocol.split == "users":
            by_user = self._draw_test_mask(is_eligible, number)
            return expand_to_events(ratings, by_user[ratings.user])
        is_eligible = is_eligible[ratings.user]
        if ratings.repeats:
            return self._draw_test_mask(expand_to_events(ratings, is_eligible), number)
        return expand_to_events(ratings, self._draw_test_mask(is_eligible, number))

    def check_protocol(self, fold_of: Callable[[int], Fold] | None = None) -> None:
        """Refuse a protocol that these ratings cannot support. `fold_of` stands in for `fold`."""
        if self.test is not None and self.protocol.split != "random":
            raise TastemapError(
                f"Give a test file or {format_option('split', self.protocol.split)}, not both."
            )
        if self.test is not None:
            _check_disjoint(self.test, self.ratings)
        fold = (fold_of or self.build_fold)(len(self))
        if not self.ratings.user_count:
            raise TastemapError(
                "No row has a user id, so there is no user to evaluate. To study each session as "
                f"a user, give its column as {format_option('user_column')}."
            )
        if not len(fold.train) or not len(fold.test):
            purpose = "train on" if len(fold.test) else "test on"
            noun = self.ratings.feedback
            advice = {
                "users": ", or lower `reveal`",
                LEAVE_LAST_OUT: ": a user needs three, of which the last is on a new item",
            }.get(self.protocol.split, f", or lower {format_option('folds')}")
            raise TastemapError(
                f"This split of {len(self.ratings):,} {noun} leaves nothing to {purpose}. "
                f"Bring more {noun}{advice}."
            )

    def _draw_test_mask(self, is_eligible: Bools, number: int) -> Bools:
        positions = np.arange(np.count_nonzero(is_eligible), dtype=np.int32)
        np.random.default_rng(self.protocol.seed).shuffle(positions)
        test_mask = is_eligible.copy()
        if self.protocol.folds == 1:
            test_mask[is_eligible] = positions < round(len(positions) * self.protocol.test_share)
        else:
            test_mask[is_eligible] = positions % self.protocol.folds == number - 1
        return test_mask

    def _require_times(self) -> Floats:
        """Return the time of each event, or raise TastemapError if any has none."""
        time = self.ratings.events.time
        option = format_option("split", self.protocol.split)
        if not self.ratings.has_times:
            raise TastemapError(f"{option} needs times, and these are missing or all equal.")
        if undated_count := np.isnan(time).sum():
            raise TastemapError(f"{option} needs every rating's time; {undated_count:,} have none.")
        return time

    def _find_cutoff(self) -> float:
        time = self._require_times()
        cutoff = np.quantile(time, 1 - self.protocol.test_share, method="lower")
        return float(min(cutoff, time[time < time.max()].max()))


def _is_chronological(train: Ratings, test: Ratings) -> bool:
    """Return whether the test events follow all training events, or their own user's.

    A NaN time makes a comparison false.
    """
    test_times = test.events.time
    if test_times.min(initial=np.inf) >= train.time.max():
        return True
    user = train.users.get_rows(test.users)[test.user[test.events.pair]]
    last_train_times = np.full(len(train.users), -np.inf)
    with np.errstate(invalid="ignore"):
        np.maximum.at(last_train_times, train.user, train.time)
    gaps = (test_times - last_train_times[user])[user >= 0]
    # All gaps are 0 in a random sample of users who have one basket each.
    return bool((gaps >= 0).all() and (gaps > 0).any())


def _check_disjoint(test: Ratings, train: Ratings) -> None:
    """Reject a source that contains the test file. Repeat clicks on an item are allowed."""
    is_clicks = train.feedback == "clicks"
    is_duplicate = (
        mask_shared_events(test, train)
        if is_clicks and train.has_times and test.has_times
        else None
    )
    if is_duplicate is None:
        is_duplicate = mask_shared_pairs(test, train)
        if is_clicks and train.repeats and not is_duplicate.all():
            return
    if is_duplicate.mean() > 1 / 2:
        raise TastemapError(
            f"{is_duplicate.sum():,} of the {len(is_duplicate):,} test {train.feedback} "
            f"are in the training {train.feedback} too. With a test file, the source must hold the "
            f"training {train.feedback} alone."
        )


def mask_shared_pairs(ratings: Ratings, reference: Ratings) -> Bools:
    """Return a mask of the (user, item) pairs of `ratings` that `reference` also has."""
    return np.asarray(reference.find_pairs(ratings) >= 0)


def filter_test_set(test: Ratings, history: Ratings) -> Ratings:
    """Return the test pairs that are not in `history`; with repeats, the events that are not.

    Guest sessions are never tested.
    """
    test = test.without_guests()
    if test.repeats and test.feedback == "clicks":
        return test.take_events(~mask_shared_events(test, history))
    in_history = mask_shared_pairs(test, history)
    return test.take(~in_history if in_history.any() else slice(None))


def mask_shared_events(ratings: Ratings, reference: Ratings) -> Bools:
    """Return a mask of the events that `reference` also has, by user, item and known time."""
    events = ratings.events
    pair = ratings.find_pairs(reference)
    shared_pairs = np.flatnonzero(pair >= 0)
    other_events = reference.events.take_pairs(shared_pairs)
    return np.isin(
        events.pair + 1j * events.time,
        pair[shared_pairs][other_events.pair] + 1j * other_events.time,
    )


def expand_to_events(ratings: Ratings, by_pair: Bools) -> Bools:
    return by_pair if ratings.log is None else by_pair[ratings.log.pair]


def mask_first_events(ratings: Ratings, n: int, seed: int) -> Bools:
    """Return a mask of each user's first `n` events, with ties in seeded order."""
    events = ratings.events
    user = ratings.user[events.pair]
    order = np.lexsort((np.random.default_rng(seed).random(len(events)), events.time, user))
    is_early = np.empty(len(events), dtype=bool)
    is_early[order] = np.arange(len(events)) - np.searchsorted(user, user) < n
    return is_early
