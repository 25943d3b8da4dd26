"""The result of reading: the ratings, their schema, and the counts of dropped rows."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tastemap.errors import format_names
from tastemap.ratings.counts import Counts
from tastemap.ratings.fees import MAX_GUEST_ITEMS
from tastemap.ratings.io.schema.model import Schema
from tastemap.ratings.partitioning import Partitioning
from tastemap.ratings.table import Ratings

DROP_REASONS = {
    "duplicates": "replaced by a later rating of the same item",
    "without_rating": "without a rating",
    "not_rated": "marked as not rated",
    "without_id": "without a user or an item",
    "returns": "of returns or cancellations",
    "returned": "of purchases that were returned",
    "fees": "of fees",
    "ignored_items": "of ignored items",
    "bulk_guests": f"in guest sessions of over {MAX_GUEST_ITEMS} items",
    "k_core": "outside the k-core",
    "no_weight": "with a count or weight of 0",
    "empty": "empty",
    "totals": "of totals",
    "repeated_headers": "repeating the header",
}


@dataclass(frozen=True)
class Reading:
    ratings: Ratings
    schema: Schema | None = None
    """None if no table was parsed."""
    details: dict[str, Any] = field(default_factory=dict)
    """The files, their format, their unused columns and their row counts."""
    dropped: Mapping[str, int] = field(default_factory=dict)
    synthetic: bool = False
    fingerprint: str | None = None
    """The hash of the content, from `read_hashed`."""
    partitioning: Partitioning = Partitioning()  # noqa: RUF009
    other_counts: Counts | None = None
    """The size of the other partitions, if `ratings` is a sample."""

    @property
    def columns(self) -> dict[str, str]:
        return dict(self.schema.names) if self.schema else {}

    def add_partition(self, other: Reading) -> Reading:
        """Add the counts, titles and ignored items of another partition, but not its rows."""
        counts = Counts.from_ratings(other.ratings)
        catalogue = other.ratings.catalogue.merge(self.ratings.catalogue)
        rows_read = self.details["rows_read"] + other.details["rows_read"]
        return replace(
            self,
            ratings=self.ratings.with_catalogue(catalogue),
            details=self.details | {"rows_read": rows_read},
            dropped=Counter(self.dropped) + Counter(other.dropped),
            other_counts=self.other_counts + counts if self.other_counts else counts,
        )

    def to_dict(self) -> dict[str, Any]:
        """Return JSON values. `events` and the counts in `dropped` add up to `entries_read`."""
        ratings = self.ratings
        counts = Counts.from_ratings(ratings)
        counts = counts + self.other_counts if self.other_counts else counts
        event_count = counts.events
        is_rated = counts.rated_pairs > 0
        dropped = {reason: self.dropped.get(reason, 0) for reason in DROP_REASONS}
        period = np.round([counts.first_time, counts.last_time])
        return {
            "feedback": ratings.feedback,
            "ratings": counts.pairs,
            "events": event_count,
            "repeat_share": (event_count - counts.pairs) / max(event_count, 1),
            "rated_pairs": counts.rated_pairs,
            "users": counts.users,
            "guest_sessions": counts.guests,
            "items": len(counts.items),
            "ignored": ratings.catalogue.ignored,
            "mean_rating": counts.rating_sum / counts.rated_pairs if is_rated else None,
            "scale": list(ratings.scale) if is_rated else None,
            "liked_from": ratings.liked_from if is_rated else None,
            "density": counts.density,
            "period": [f"{np.datetime64(int(t), 's')}Z" for t in period]
            if ratings.has_times
            else None,
            "genres": list(ratings.genre_items),
            "synthetic": self.synthetic,
            "files": [],
            "columns": self.columns,
            "event_weights": dict(self.schema.event_weights) if self.schema else {},
            "schema": self.schema and self.schema.model_dump(mode="json"),
            "rows_read": event_count,
            **self.details,
            "entries_read": event_count + sum(dropped.values()),
            "duplicates": dropped["duplicates"],
            "rows_without_rating": dropped["without_rating"] + dropped["not_rated"],
            "dropped": dropped,
        }

    def describe(self) -> dict[str, str]:
        """Return the summary as text, by heading."""
        summary = self.to_dict()
        items, schema = summary.get("items_table", {}), summary["schema"] or {}
        unit = "cells" if summary.get("layout") == "wide" else "rows"
        dropped = [f"{n:,} {DROP_REASONS[reason]}" for reason, n in summary["dropped"].items() if n]
        keys = "parts", "layout", "separator", "encoding", "date_order", "decimal"
        formats = summary | schema
        form = [f"{key.replace('_', ' ')} {formats[key]}" for key in keys if formats.get(key)]
        files = [f"synthetic {summary['feedback']}"] if self.synthetic else summary["files"]
        lines = {
            "source": ", ".join(files),
            "form": ", ".join([summary.get("format", ""), *form]),
            "columns": _format_pairs(self.columns),
            "unused columns": ", ".join(summary.get("unused_columns", [])),
            "item columns": _format_pairs(items.get("columns", {})),
            "other item columns": format_names(items.get("other_columns", []), 30),
            **_describe_counts(summary),
            "written for no user": ", ".join(schema.get("guest_markers", [])),
            "period": " to ".join(time[:10] for time in summary["period"] or []),
            "genres": format_names(summary["genres"], 30) or "none",
            "items left out": format_names(list(summary["ignored"].values()), 15),
            "items not listed": f"{items.get('rated_items_not_listed', 0):,}".lstrip("0"),
            "rows above the table": f"{summary.get('rows_above_table', 0):,}".lstrip("0"),
            f"{unit} left out": "; ".join(dropped) or "none",
            "note": summary.get("note", ""),
        }
        return {heading: text for heading, text in lines.items() if text}


def _describe_counts(summary: dict[str, Any]) -> dict[str, str]:
    guests = " and {guest_sessions:,} guest sessions" if summary["guest_sessions"] else ""
    shape = f"by {{users:,}} users{guests} of {{items:,}} items".format(**summary)
    lines = {"ratings": f"{summary['ratings']:,} {shape}"}
    if summary["feedback"] == "clicks":
        weights = {event or "(blank)": f"{w:g}" for event, w in summary["event_weights"].items()}
        partly_rated = f"clicks, {summary['rated_pairs']:,} pairs with a rating"
        lines = {
            "feedback": partly_rated if summary["scale"] else "clicks (no ratings)",
            "events": f"{summary['events']:,} on {summary['ratings']:,} pairs, {shape}",
            "repeats": f"{summary['repeat_share']:.1%} of the events repeat an earlier pair",
            "event weights": _format_pairs(weights),
        }
    lines["density"] = f"{summary['density']:.2%}"
    if summary["scale"]:
        lines["scale"] = "{scale[0]:g} to {scale[1]:g}, mean {mean_rating:.3f}".format(**summary)
        lines["liked from"] = f"{summary['liked_from']:g}"
    return lines


def _format_pairs(pairs: dict[str, str]) -> str:
    return ", ".join(f"{key} = {value}" for key, value in pairs.items())
