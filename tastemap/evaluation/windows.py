"""Backtest windows: a training cut-off, and the test horizon after it."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from math import ceil, floor
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, field_validator

from tastemap._utils.arrays import Floats
from tastemap._utils.options import Options
from tastemap.errors import CannotFit, TastemapError
from tastemap.evaluation.splits import Fold, filter_test_set
from tastemap.ratings.catalogue import Catalogue
from tastemap.ratings.table import Ratings

DAY = 86_400
MONDAY = 4 * DAY
"""5 January 1970. Cut-offs are whole horizons from here, so they are stable as a log grows."""
HORIZON_DAYS = 1 / 24, 1 / 4, 1, 3, 7, 14, 28, 91, 182, 364
SUFFICIENT_USERS = 1_000
"""A horizon of a week or more is not lengthened once it has this many returning users."""
MIN_BACKTEST_USERS = 100
"""With fewer users, a segment is reported but does not select the served method."""
STRAY_SHARE = 0.001
"""The latest events do not complete a window, since a log may thin out before it ends."""
RETURNING = "returning"
NEW = "new"
SESSION = "session"


class BacktestSettings(Options):
    backtest_windows: Annotated[
        int, Field(ge=0, le=100, description="Cut-offs in the backtest; 0 turns it off.")
    ] = 3
    backtest_days: Annotated[
        float | None,
        Field(ge=0.001, le=10_000, description="Days judged after a cut-off; by default, sized."),
    ] = None
    backtest_end: Annotated[
        Literal["last"] | date | None,
        Field(description="Where the last window ends: a date, or `last` for the last event."),
    ] = None
    backtest_reveal: Annotated[
        int, Field(ge=1, description="First events that a new user shows in the backtest.")
    ] = 3

    @field_validator("backtest_end", mode="before")
    @classmethod
    def _parse_end(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        try:
            return "last" if value.lower() == "last" else date.fromisoformat(value)
        except ValueError:
            raise TastemapError(
                f"backtest_end must be `last` or a date such as 2024-12-31; got {value!r}."
            ) from None


@dataclass(frozen=True)
class Window:
    """Seconds since 1970. Events up to `cutoff` train, and those after it, up to `end`, test."""

    cutoff: float
    end: float

    @property
    def horizon(self) -> float:
        return self.end - self.cutoff

    def build_returning_fold(self, ratings: Ratings) -> Fold:
        """Build the fold of the users who have a history at the cut-off."""
        train = take_until(ratings, self.cutoff)
        window_events = ratings.take_after(self.cutoff, self.end)
        is_returning = train.users.get_rows(window_events.users)[window_events.user] >= 0
        return Fold(train, filter_test_set(window_events.take(is_returning), train))


def take_until(ratings: Ratings, cutoff: float) -> Ratings:
    """Return the dated events up to `cutoff`, with a catalogue of their items only."""
    past = ratings.take_after(-np.inf, cutoff).resolve_scale()
    titles = ratings.catalogue.titles
    genres = ratings.catalogue.genres
    return past.with_catalogue(
        Catalogue(
            {id_: titles[id_] for id_ in past.items if id_ in titles},
            {id_: genres[id_] for id_ in past.items if id_ in genres},
        )
    )


def plan_windows(ratings: Ratings, settings: BacktestSettings) -> list[Window]:
    """Return the latest complete windows, oldest first, or raise `CannotFit` with the cause."""
    if not settings.backtest_windows:
        raise CannotFit("backtest_windows is 0.")
    times = ratings.mask_stray_times(ratings.events.time)
    sorted_times = np.sort(times[~np.isnan(times)])
    if not ratings.has_times:
        raise CannotFit("The data has no times, or they are all equal.")
    if 2 * len(sorted_times) < len(times):
        raise CannotFit(f"Only {len(sorted_times):,} of the {len(times):,} events have a time.")
    if days := settings.backtest_days:
        if latest := _find_latest_windows(sorted_times, days * DAY, settings):
            return latest
        raise CannotFit(f"No window of {days:g} days has events both in it and before it.")

    selected: list[Window] = []
    for days in HORIZON_DAYS:
        latest = _find_latest_windows(sorted_times, days * DAY, settings)
        if len(latest) < settings.backtest_windows or not _has_half_for_training(
            sorted_times, latest
        ):
            continue
        selected = latest
        if days >= 7 and _count_returning_users(ratings, latest) >= SUFFICIENT_USERS:
            break
    if not selected:
        raise CannotFit(
            f"The times do not allow {settings.backtest_windows} windows after the first half of "
            "the events. Set backtest_days, or lower backtest_windows."
        )
    return selected


def plan_horizon(ratings: Ratings, settings: BacktestSettings) -> float:
    """Return the window length in seconds, or 0 if there are no windows."""
    try:
        return plan_windows(ratings, settings)[0].horizon
    except CannotFit:
        return 0


def to_datetime(seconds: float) -> datetime:
    """Return a naive UTC datetime, as the warehouse stores times."""
    return datetime(1970, 1, 1) + timedelta(seconds=seconds)


def _find_latest_windows(
    sorted_times: Floats, length: float, settings: BacktestSettings
) -> list[Window]:
    """Windows without an event are skipped."""
    if settings.backtest_end is None:
        origin = float(MONDAY)
        limit = sorted_times[floor((len(sorted_times) - 1) * (1 - STRAY_SHARE))]
    elif isinstance(settings.backtest_end, date):
        origin = limit = datetime.combine(settings.backtest_end, time(), UTC).timestamp()
    else:
        origin = limit = float(sorted_times[-1])
    number = floor((limit - origin) / length)
    result: list[Window] = []
    while len(result) < settings.backtest_windows:
        count = np.searchsorted(sorted_times, origin + number * length, "right")
        if not count:
            break
        number = min(number, ceil((sorted_times[count - 1] - origin) / length)) - 1
        if origin + number * length >= sorted_times[0]:
            result.insert(0, Window(origin + number * length, origin + (number + 1) * length))
    return result


def _has_half_for_training(sorted_times: Floats, window_list: list[Window]) -> bool:
    """Return whether half of the events up to the last window's end precede the first."""
    train_count, total_count = np.searchsorted(
        sorted_times, [window_list[0].cutoff, window_list[-1].end], "right"
    )
    return bool(2 * train_count >= total_count)


def _count_returning_users(ratings: Ratings, window_list: list[Window]) -> int:
    """Count the users with a liked event in a window, and any event before it."""
    events = ratings.events
    user = ratings.user[events.pair]
    liked = ratings.liked[events.pair]
    first_times = np.full(len(ratings.users), np.inf)
    np.fmin.at(first_times, user, events.time)
    is_scored = np.zeros(len(ratings.users), dtype=bool)
    for window in window_list:
        active = user[liked & (events.time > window.cutoff) & (events.time <= window.end)]
        is_scored[active[first_times[active] <= window.cutoff]] = True
    return int(np.count_nonzero(is_scored & ~ratings.guests))
