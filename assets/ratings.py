"""The tables `ratings` and `datasets`."""

import json
from typing import Any

import numpy as np
import pyarrow as pa

from tastemap.assets.context.asset import Asset, Check
from tastemap.assets.context.display import format_summaries, format_table
from tastemap.assets.context.study import Study
from tastemap.assets.context.tables import encode_ids
from tastemap.assets.items import ensure_items_table
from tastemap.assets.source import ingest_source, is_source_stored
from tastemap.ratings.counts import Counts
from tastemap.ratings.events import Events
from tastemap.ratings.table import Ratings
from tastemap.warehouse.inbox.storage import (
    iter_other_partitions,
    load_current_ratings,
    load_records,
)
from tastemap.warehouse.store.artifacts import Artifact, Draft, Result, Slot, Step
from tastemap.warehouse.store.inputs import SOURCE, SourceState

LISTED_FILE_COUNT = 20


def ratings(study: Study, genres: list[str]) -> None:
    """Every rating or click: the source's, read again if it has changed, and the inbox's."""
    ingest_source(study)
    ensure_ratings_table(study)


def no_rejected_files(study: Study, artifacts: list[Artifact]) -> list[str]:
    """The inbox has no rejected file that is still to be mended or deleted."""
    return [
        f"{record.mask_values().describe()} The full reason is in the .why.txt beside it."
        for record in load_records(study.manifest)
        if record.status == "rejected" and (study.home.path / record.moved_to).exists()
    ]


def prepare_input(study: Study) -> None:
    """Read the source unless it is stored with the current settings, and mark stale results."""
    if not is_source_stored(study):
        ingest_source(study)
    ensure_ratings_table(study)
    ensure_items_table(study)
    study.mark_stale()


def ensure_ratings_table(study: Study, current: Ratings | None = None) -> Artifact:
    """Pass the `current` ratings if they are already in memory."""

    def build(draft: Draft) -> Result:
        ratings = current or load_current_ratings(study.manifest)
        draft.write_table("ratings", _build_rows(ratings))
        counts = Counts.from_ratings(ratings)
        sample_users = {}
        for index, partition in enumerate(iter_other_partitions(study.manifest), 1):
            partition = partition.compact()
            draft.write_table("ratings", _build_rows(partition), index)
            counts += Counts.from_ratings(partition)
            sample_users = {"sample_users": ratings.user_count}
        state = source.get_state(SourceState)
        summary: dict[str, Any] = {
            "source": study.settings.source,
            "synthetic": state.synthetic,
            "ratings": counts.pairs,
            "users": counts.users,
            "guest_sessions": counts.guests,
            "items": len(counts.items),
            "feedback": ratings.feedback,
            "events": counts.events,
            "repeats": ratings.repeats,
            **sample_users,
        }
        if ratings.rated is not None:
            low, high = ratings.scale
            summary |= {"lowest": low, "highest": high, "liked_from": ratings.liked_from}
        row = summary | {"reading": json.dumps(state.reading)}
        return Result({"datasets": [row]}, summary=summary | {"density": counts.density})

    source = study.manifest.artifacts[SOURCE]
    return study.ensure_drafted(
        study.build_cache_key(Slot(Step.RATINGS), "arrived", uses=[source]), build
    )


def _build_rows(ratings: Ratings) -> dict[str, Any]:
    times = np.round(ratings.time * 1e6).astype("datetime64[us]")
    rows = {
        "user_id": _build_user_column(ratings),
        "item_id": encode_ids(ratings.items, ratings.item),
        "rated_at": pa.array(times, from_pandas=True),
    }
    rows |= {name: pa.array(v, from_pandas=True) for name, v in ratings.get_value_columns().items()}
    if ratings.feedback == "clicks":
        rows["events"] = np.bincount(ratings.events.pair, minlength=len(ratings))
    if ratings.log is not None and ratings.log.sessions:
        rows["session_ids"] = _build_session_column(ratings.log, len(ratings))
    return rows


def _build_user_column(ratings: Ratings) -> pa.Array:
    """Return each pair's user id, or null for a guest."""
    indices = pa.array(ratings.user, mask=ratings.guests[ratings.user])
    return pa.DictionaryArray.from_arrays(indices, pa.array(ratings.users.ids, pa.string()))


def _build_session_column(events: Events, pair_count: int) -> pa.Array:
    """Return each pair's distinct session ids."""
    session_ids = pa.array(list(events.sessions or ()), pa.string())
    session = events.get_column("session")
    keys = (events.pair * np.int64(len(session_ids)) + session)[session >= 0]
    pair, session = np.divmod(np.unique(keys), len(session_ids))
    offsets = np.searchsorted(pair, np.arange(pair_count + 1)).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, session_ids.take(session))


def _build_metadata(study: Study, artifacts: list[Artifact]) -> dict[str, Any]:
    rows = [
        {"file": record.file, "status": record.status, "outcome": record.mask_values().describe()}
        for record in reversed(load_records(study.manifest)[-LISTED_FILE_COUNT:])
    ]
    return format_summaries(study, artifacts) | ({"inbox": format_table(rows)} if rows else {})


ASSET = Asset(
    ratings,
    "input",
    (Step.RATINGS,),
    metadata=_build_metadata,
    checks=(Check(no_rejected_files, blocking=False),),
)
