"""Validation of posted events by the reader's checks, and their conversion to a data set's rows."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from tastemap._utils.arrays import Bools, Floats
from tastemap._utils.option_names import use_option_style
from tastemap.errors import TastemapError
from tastemap.ratings.events import EventKind, EventTable
from tastemap.ratings.ids import Vocabulary, index_spellings, normalize_spelling
from tastemap.ratings.io.formats.table import RawTable
from tastemap.ratings.io.options import ReadOptions
from tastemap.ratings.io.parsing.feedback import parse_events, parse_ratings, validate_scale
from tastemap.ratings.io.parsing.rows import Rows
from tastemap.ratings.io.schema.event_kinds import classify_event
from tastemap.ratings.io.schema.model import Schema
from tastemap.ratings.io.values.cells import quote_value, to_text
from tastemap.ratings.table import Ratings
from tastemap.warehouse.events.store import Event

FIELDS = {
    "user": "user_id",
    "item": "item_id",
    "event": "event",
    "rating": "rating",
    "count": "count",
    "time": "rated_at",
}
"""The field of a posted event that has each of the reader's roles."""


class _BatchTable(RawTable):
    def build_error(self, problem: str, row: Any = None) -> TastemapError:
        return TastemapError(f"events[{int(row)}]: {problem}")


class _BatchRows(Rows):
    """A batch has no footers, and a row that a file would lose is only marked as unused."""

    def drop(self, **masks: Bools) -> slice:
        for mask in masks.values():
            self.is_used &= ~mask
        return slice(None)

    def _drop_non_data(self) -> None:
        self.is_used = np.ones(len(self), dtype=bool)


@dataclass(frozen=True, eq=False)
class EventParser:
    ratings: Ratings
    """The data set, whose scale and ids the events must fit."""
    options: ReadOptions
    schema: Schema | None
    """The source's schema, if it has one."""

    def parse_batch(self, posted: Sequence[Mapping[str, Any]]) -> list[Event]:
        """Return the events, or raise TastemapError with the index of an invalid one."""
        with use_option_style("setting"):
            rows = self._open_rows(posted)
            user_ids = self._parse_ids(rows, "user", self.ratings.users)
            item_ids = self._parse_ids(rows, "item", self.ratings.items)
            times = rows.parse_times()
            ratings = self._parse_ratings(rows)
            columns = parse_events(rows)
        kinds = columns["kind"]
        weights = np.where(rows.is_used, columns["weight"], 0)
        if self.ratings.feedback == "ratings":
            weights = np.where(np.isnan(ratings), 0.0, 1.0)
        elif not self._has_kinds:
            kinds[rows.columns["event"].mask_blank() & (weights > 0)] = EventKind.UNKNOWN

        received_at = time.time()
        events = []
        posted_by_id: dict[str, Mapping[str, Any]] = {}
        for index, fields in enumerate(posted):
            event_id = to_text(fields["event_id"])
            if not event_id:
                raise rows.build_error("event_id is blank.", index)
            if posted_by_id.setdefault(event_id, fields) != fields:
                raise rows.build_error("an earlier, different event has this event_id.", index)
            session_id, request_id, name = (
                to_text(fields.get(key) if fields.get(key) is not None else "") or None
                for key in ("session_id", "request_id", "event")
            )
            revenue = fields.get("revenue")
            is_measured = name or request_id or revenue is not None
            if self.ratings.feedback == "ratings" and not (weights[index] or is_measured):
                raise rows.build_error("the data set has ratings, so give a rating.", index)
            event = Event(
                event_id=event_id,
                user_id=user_ids[index],
                item_id=item_ids[index],
                session_id=session_id,
                request_id=request_id,
                event=name,
                kind=int(kinds[index]),
                weight=float(weights[index]),
                quantity=float(columns["quantity"][index]),
                rating=_to_optional(ratings[index]),
                revenue=-abs(revenue) if revenue and kinds[index] == EventKind.RETURN else revenue,
                rated_at=_to_optional(times[index]),
                received_at=received_at + index * 1e-6,  # keeps the order of the batch
            )
            events.append(event)
        return events

    def _open_rows(self, posted: Sequence[Mapping[str, Any]]) -> _BatchRows:
        cells = {name: [fields.get(name) for fields in posted] for name in FIELDS.values()}
        texts = {
            name: ["" if cell is None else to_text(cell) for cell in column]
            for name, column in cells.items()
        }
        if self._is_purchase_log:
            texts["event"] = [name or "purchase" for name in texts["event"]]
        arrays = [pa.array(column, pa.string()) for column in texts.values()]
        table = _BatchTable(
            "events", list(texts), len(texts), [], lambda indices: [arrays[i] for i in indices], str
        )
        schema = Schema(
            indices={role: index for index, role in enumerate(FIELDS)},
            names=FIELDS,
            column_count=len(FIELDS),
            has_header=True,
            feedback=self.ratings.feedback,
            date_order=self.options.date_order or (self.schema.date_order if self.schema else None),
            decimal="point",
            event_weights={name: self._get_weight(name) for name in set(texts["event"])},
        )
        return _BatchRows(table, schema, self.options)

    def _get_weight(self, name: str) -> float:
        """An event must weigh what its row will weigh in the source, which then replaces it."""
        if name.casefold() in self._known_weights:
            return self._known_weights[name.casefold()]
        weight = classify_event(name)[1]
        if self._has_kinds or weight <= 0:
            return weight
        return weight / classify_event("purchase")[1] if self._is_purchase_log else 1

    def _parse_ids(self, rows: Rows, role: str, known_ids: Vocabulary) -> list[str]:
        guest_markers = self.schema.guest_markers if self.schema and role == "user" else ()
        vocabulary, codes = rows.parse_ids(role, known_ids)
        for code in np.flatnonzero(known_ids.get_rows(vocabulary) < 0):
            new_id = vocabulary.ids[code]
            known_id = self._spellings[role].get(normalize_spelling(new_id))
            if not new_id or new_id in guest_markers:
                problem = f"{FIELDS[role]} {new_id!r} names no {role}."
            elif known_id and known_id not in vocabulary:
                problem = (
                    f"it has the {role} {quote_value(new_id)} where the data set has "
                    f"{quote_value(known_id)}. Ids are text: write them with the same zeros and "
                    "letter case."
                )
            else:
                continue
            raise rows.build_error(problem, np.argmax(codes == code))
        return list(vocabulary.ids[codes])

    def _parse_ratings(self, rows: Rows) -> Floats:
        if self.ratings.rated is None:  # as in an inbox file, a log without ratings ignores them
            return np.full(len(rows), np.nan)
        ratings = parse_ratings(rows, self.ratings.scale)
        is_stated = "scale" in self.ratings.explicit_fields
        validate_scale(rows, ratings, self.ratings.scale, is_stated, "Correct it.")
        return ratings

    @cached_property
    def _has_kinds(self) -> bool:
        """Whether the source has an event column."""
        if self.schema:
            return "event" in self.schema.indices
        return bool(self.ratings.events.get_column("kind").any()) and not self._is_purchase_log

    @property
    def _is_purchase_log(self) -> bool:
        if self.schema:
            return self.schema.is_purchase_log and "event" not in self.schema.indices
        return self.ratings.is_purchase_log

    @cached_property
    def _known_weights(self) -> dict[str, float]:
        weights = {**(self.schema.event_weights if self.schema else {})}
        weights |= self.options.event_weights or {}
        return {name.casefold(): weight for name, weight in weights.items()}

    @cached_property
    def _spellings(self) -> dict[str, dict[str, str]]:
        return {
            "user": index_spellings(self.ratings.users.ids),
            "item": index_spellings(self.ratings.items.ids),
        }


def to_event_table(events: Sequence[Event], has_times: bool) -> EventTable:
    """If the data set `has_times`, an event without `rated_at` gets the time of its receipt."""
    columns = dict(zip(Event._fields, zip(*events, strict=True), strict=True))
    ids: dict[str, Any] = {}
    for name in "user", "item", "session":
        cells = columns[f"{name}_id"]
        if vocabulary := Vocabulary.from_ids(dict.fromkeys(filter(None, cells))):
            ids |= {f"{name}s": vocabulary, name: vocabulary.get_rows(cell or "" for cell in cells)}
    rating = np.array(columns["rating"], float)
    rated_at = np.array(columns["rated_at"], float)
    return EventTable(
        weight=np.array(columns["weight"]),
        time=np.where(np.isnan(rated_at) & has_times, columns["received_at"], rated_at),
        rating=None if np.isnan(rating).all() else rating,
        quantity=np.array(columns["quantity"], np.float32),
        kind=np.array(columns["kind"], np.int8) if any(columns["kind"]) else None,
        **ids,
    )


def _to_optional(value: float) -> float | None:
    return None if np.isnan(value) else float(value)
