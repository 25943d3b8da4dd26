"""The log of rows added through the inbox, and the rules that merge them into the source."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from tastemap._utils.arrays import Bools, Floats, Ints
from tastemap.ratings.catalogue import Catalogue
from tastemap.ratings.events import EventKind, EventTable
from tastemap.ratings.ids import Vocabulary, is_guest
from tastemap.ratings.partitioning import Partitioning
from tastemap.ratings.table import Ratings
from tastemap.warehouse.inbox.clicks import get_source_weights, select_new_events

PAIR_COLUMNS = ["user_id", "item_id"]
ROW_DTYPES = {
    "file": int,
    "user_id": object,
    "item_id": object,
    "session_id": object,
    **dict.fromkeys(["weight", "time", "rating", "quantity"], float),
    "kind": np.int8,
    **dict.fromkeys(["is_recorded", "is_time_estimated"], bool),
    **dict.fromkeys(["source_rating", "source_time"], float),
}
ITEM_DTYPES = {"file": int, "item_id": object, "title": object, "genres": object}


def _create_frame(dtypes: dict[str, type]) -> pd.DataFrame:
    return pd.DataFrame({name: np.empty(0, dtype) for name, dtype in dtypes.items()})


@dataclass(frozen=True, eq=False)
class InboxLog:
    """The rows of all added files. Each keeps its file number, so that a file can be withdrawn."""

    rows: pd.DataFrame = field(default_factory=lambda: _create_frame(ROW_DTYPES))
    """Ratings or events in arrival order, with the columns of `EventTable.to_frame`.

    `source_rating` and `source_time` are the source's values for the pair when the row arrived.
    For a click, `source_rating` is the source's weight. `is_recorded` marks an event that was
    posted to the server, and `is_time_estimated` one that came without a time.
    """
    items: pd.DataFrame = field(default_factory=lambda: _create_frame(ITEM_DTYPES))
    """Titles and genres from the same files."""

    @classmethod
    def from_frames(cls, rows: pd.DataFrame, items: pd.DataFrame) -> InboxLog:
        """Restore a stored log. Formats 1 and 2 recorded no session, quantity or kind."""
        if "kind" not in rows:
            kind = np.int8(EventKind.UNKNOWN)
            rows = rows.assign(session_id=None, quantity=rows["weight"], kind=kind)
        flags = {name: False for name in ("is_recorded", "is_time_estimated") if name not in rows}
        return cls(rows.assign(**flags), items)

    @property
    def file_numbers(self) -> list[int]:
        return sorted(self.rows["file"].unique().tolist())

    def append_file(self, number: int, ratings: Ratings, source: Ratings) -> InboxLog:
        rows = ratings.to_events().to_frame()
        rows = rows.assign(file=number, is_recorded=False, is_time_estimated=False)
        if ratings.feedback == "ratings":
            rows["rating"] = ratings.value
        rows = _add_source_values(rows, source)
        items = ratings.catalogue.to_frame().assign(file=number)[self.items.columns]
        return InboxLog(_concat_frames(self.rows, rows), _concat_frames(self.items, items))

    def append_events(self, rows: pd.DataFrame, source: Ratings) -> InboxLog:
        """Append recorded events, which arrived while the data set's source was `source`."""
        new_rows = _add_source_values(rows.reset_index(drop=True).assign(is_recorded=True), source)
        return InboxLog(_concat_frames(self.rows, new_rows), self.items)

    def revert_corrections(self, old_log: InboxLog, old_source: Ratings) -> InboxLog:
        """Return the log as if the source had not changed since it was `old_source`.

        `old_log` is the log of that time. Corrections by later sources no longer apply.
        """
        rows = old_log.select_files(self.file_numbers).rows
        new_rows = self.rows[~self.rows["file"].isin(old_log.file_numbers)]
        for _, file_rows in new_rows.groupby("file"):
            file_rows = _add_source_values(file_rows.reset_index(drop=True), old_source)
            rows = _concat_frames(rows, file_rows)
        return InboxLog(rows, self.items)

    def select_files(self, numbers: Collection[int]) -> InboxLog:
        return InboxLog(*(frame[frame["file"].isin(numbers)] for frame in (self.rows, self.items)))

    def assign_partitions(self, partitioning: Partitioning) -> Ints:
        """Return each row's partition. As in the source, a guest follows its session's user."""
        if not partitioning.is_sampled:
            return np.zeros(len(self.rows), np.int32)
        user_ids = self.rows["user_id"]
        is_anonymous = is_guest(user_ids)
        sessions = user_ids.mask(is_anonymous).groupby([self.rows["file"], self.rows["session_id"]])
        owner_ids = user_ids.mask(is_anonymous, sessions.transform("first")).fillna(user_ids)
        return partitioning.assign_users(owner_ids)

    def add_to_source(self, source: Ratings) -> Ratings:
        is_empty = not (len(self.rows) or len(self.items))
        return source if is_empty else source.merge(self.to_ratings(source))

    def drop_users(self, user_ids: Collection[str]) -> InboxLog:
        if not user_ids:
            return self
        is_dropped = EventTable.from_frame(self.rows).find_user_events(user_ids)
        return InboxLog(self.rows[~is_dropped], self.items)

    def mark_corrections(self, source: Ratings) -> InboxLog:
        """Mark the rows that `source` has overridden, so that they stay so if it later reverts."""
        if source.feedback == "clicks":  # clicks accumulate; none replaces another
            return self
        source_ratings = self.rows["source_rating"].mask(_is_corrected(self.rows, source))
        return InboxLog(self.rows.assign(source_rating=source_ratings), self.items)

    def to_ratings(self, source: Ratings, numbers: Collection[int] | None = None) -> Ratings:
        """Return the rows of files `numbers` (default: all) that take effect on top of `source`.

        Ids are in arrival order, so merging files together or one by one gives the same rows.
        """
        selection = self if numbers is None else self.select_files(numbers)
        base = source.with_catalogue(selection.to_catalogue())
        is_relevant = self.rows["user_id"].isin(selection.rows["user_id"].unique())
        rows = self.rows[is_relevant & ~self.rows["item_id"].isin(source.catalogue.ignored)]
        deduplicate = select_new_events if source.feedback == "clicks" else _deduplicate_ratings
        rows = deduplicate(rows, source)
        rows = rows[rows["file"].isin(selection.file_numbers)]
        if source.feedback == "clicks":
            return _convert_events(rows, base)
        users = Vocabulary.from_ids(selection.rows["user_id"].unique())
        items = Vocabulary.from_ids(selection.rows["item_id"].unique())
        return base.with_rows(
            users,
            items,
            users.get_rows(rows["user_id"]),
            items.get_rows(rows["item_id"]),
            rows["rating"].to_numpy(float),
            rows["time"].to_numpy(float),
        ).compact()

    def to_catalogue(self) -> Catalogue:
        """Return each item's first title and first genres."""
        titles: dict[str, str] = {}
        genres: dict[str, tuple[str, ...]] = {}
        for item_id, title, genre_names in self.items[["item_id", "title", "genres"]].to_numpy():
            if isinstance(title, str):
                titles.setdefault(item_id, title)
            if len(genre_names):
                genres.setdefault(item_id, tuple(genre_names))
        return Catalogue(titles, genres)

    def to_csv(self) -> bytes:
        """Serialize the rows as a ratings file that the inbox accepts."""
        rows = self.rows
        catalogue = self.to_catalogue()
        genres = {item_id: "|".join(names) for item_id, names in catalogue.genres.items()}
        # A return cancels by quantity and kind. Without returns, the weights say all that counts.
        has_kinds = (rows["weight"] < 0).any() and rows["kind"].all()
        count = np.sign(rows["weight"]) * rows["quantity"] if has_kinds else rows["weight"]
        kind_names = {kind.value: kind.name.lower() for kind in EventKind}
        frame = rows[[*PAIR_COLUMNS, "session_id", "rating"]].assign(
            event=rows["kind"].map(kind_names) if has_kinds else None,
            count=count if (count != 1).any() else None,
            rated_at=np.round(rows["time"].to_numpy() * 1e6).astype("datetime64[us]"),
            title=rows["item_id"].map(catalogue.titles),
            genres=rows["item_id"].map(genres),
        )
        return frame.dropna(axis="columns", how="all").to_csv(index=False).encode()


def _convert_events(rows: pd.DataFrame, base: Ratings) -> Ratings:
    """An id that occurs only in returns is left to the ledger, so that it adds no user or item."""
    is_return = rows["weight"] < 0
    ratings = base.with_events(
        EventTable.from_frame(pd.concat([rows[~is_return], rows[is_return]]))
    )
    user_count, item_count = rows.loc[~is_return, PAIR_COLUMNS].nunique()
    users = ratings.users.take(slice(user_count))
    return replace(ratings, users=users, items=ratings.items.take(slice(item_count)))


def _deduplicate_ratings(rows: pd.DataFrame, source: Ratings) -> pd.DataFrame:
    """Keep each pair's last arrival, unless it is dated before an earlier arrival.

    The arrival order is: rows that the source has since corrected, the source, the other rows.
    """
    corrected_rank, source_rank, inbox_rank = range(3)
    ratings, times = _get_source_values(rows, source)
    source_rows = rows.assign(rank=source_rank, time=times)[~np.isnan(ratings)]
    inbox_rows = rows.assign(rank=np.where(_is_corrected(rows, source), corrected_rank, inbox_rank))
    arrivals = _concat_frames(inbox_rows, source_rows).sort_values("rank", kind="stable")
    is_outdated = arrivals["time"] < arrivals.groupby(PAIR_COLUMNS, sort=False)["time"].cummax()
    latest = arrivals[~is_outdated].drop_duplicates(PAIR_COLUMNS, keep="last")
    return latest[latest["rank"] != source_rank]


def _is_corrected(rows: pd.DataFrame, source: Ratings) -> Bools:
    ratings, times = _get_source_values(rows, source)
    is_changed = ratings != rows["source_rating"].to_numpy()
    is_newer = times > rows["source_time"].to_numpy()
    return np.asarray((is_changed | is_newer) & ~np.isnan(ratings))


def _add_source_values(rows: pd.DataFrame, source: Ratings) -> pd.DataFrame:
    values, times = _get_source_values(rows, source)
    if source.feedback == "clicks":
        values = get_source_weights(rows, source)
    return rows.assign(source_rating=values, source_time=times)


def _get_source_values(rows: pd.DataFrame, source: Ratings) -> tuple[Floats, Floats]:
    """Return the source's rating and time for each row's pair, or NaN."""
    indices = source.get_pair_indices(
        source.users.get_rows(rows["user_id"]), source.items.get_rows(rows["item_id"])
    )
    ratings = np.where(indices >= 0, source.value[indices], np.nan)
    times = np.where(indices >= 0, source.time[indices], np.nan)
    return ratings, times


def _concat_frames(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    """Skip empty frames, whose dtypes would affect the result's."""
    frames = [frame for frame in (first, second) if len(frame)] or [first]
    return pd.concat(frames, ignore_index=True)
