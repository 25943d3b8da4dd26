"""Migration of a data set from formats 1 and 2 to the current one, when it is first opened.

A migration only adds artifacts, and then replaces the manifest with one rename. After a kill it
starts again. Old layouts are spelled out here and not
imported, because the modules that wrote them keep changing.
"""

import json
import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from tastemap._utils.files import write_bytes
from tastemap.errors import TastemapError
from tastemap.warehouse.home import Home
from tastemap.warehouse.store.artifacts import (
    Artifact,
    ArtifactRecord,
    CacheKey,
    Provenance,
    Result,
    Slot,
    Step,
    hash_json,
)
from tastemap.warehouse.store.files import MANIFEST_FILE, STAGED_FILE, remove_path
from tastemap.warehouse.store.locks import get_publishing_lock

FORMAT_1_MANIFEST_FILE = "ledger.json"

Records = dict[str, dict[str, Any]]
"""Artifact records as JSON, by key."""


def read_manifest(home: Home, directory: Path, dataset: str) -> dict[str, Any]:
    """Return the manifest in `directory` in the current format, or {} if there is none."""
    content = _read_any_format(directory, dataset)
    if not content or "version" in content:
        return content
    if not os.access(directory, os.W_OK):
        return _convert_manifest(content)  # enough to read results and models
    with get_publishing_lock(home):
        content = _read_any_format(directory, dataset)
        if content and "version" not in content:
            old_path = directory / FORMAT_1_MANIFEST_FILE
            if not (directory / MANIFEST_FILE).exists():
                old_path.rename(directory / MANIFEST_FILE)
            old_path.unlink(missing_ok=True)
            content = _migrate_dataset(directory, content)
            write_bytes(directory / MANIFEST_FILE, json.dumps(content).encode())
    return _read_any_format(directory, dataset)


def _read_any_format(directory: Path, dataset: str) -> dict[str, Any]:
    # The first name is repeated, because another process may finish a migration in between.
    for name in (MANIFEST_FILE, FORMAT_1_MANIFEST_FILE, MANIFEST_FILE):
        try:
            return dict(json.loads((directory / name).read_bytes()))
        except FileNotFoundError:
            continue
        except ValueError:
            raise TastemapError(
                f"{directory / name} is damaged. Delete it and run {dataset!r} again, which reuses "
                "its finished work."
            ) from None
    return {}


def _convert_manifest(content: dict[str, Any]) -> dict[str, Any]:
    """Apply the changes that need no new files."""
    records = (
        content["artifacts"] if "artifacts" in content else _convert_format_1(content["units"])
    )
    for record in records.values():
        step, partition, method = record["slot"]
        if step == "source":
            record["state"]["descriptions"] = record["state"].pop("described")
        # Format 1 had an artifact for each inbox file. Format 2 kept them until the next file.
        if step in ("batch", "refusal") and "inbox" in record["tables"]:
            record["slot"] = [Step.INBOX_FILES, partition, method]
    # Every commit dropped the results of other settings, so the newest record's apply to all.
    dependent = [record for record in records.values() if record["inputs"]]
    dependent.sort(key=lambda record: record["created_at"])
    settings = dependent[-1]["settings"] if dependent else {}
    return {"version": {"number": 1, "settings": settings}, "artifacts": records}


def _convert_format_1(units: Records) -> Records:
    """Format 1 kept the state in the summary, and referred to inbox files by artifact key."""
    file_numbers = {
        key: unit["summary"]["number"] for key, unit in units.items() if unit["slot"][0] == "batch"
    }
    for key, record in units.items():
        summary = record["summary"]
        keys = key, *record["uses"], *summary.get("batches", ())
        state = {"files": sorted(file_numbers[key] for key in keys if key in file_numbers)}
        record |= {
            "inputs": record.pop("facts"),
            "uses": [key for key in record["uses"] if key not in file_numbers],
            "state": state | summary,
            "skipped": summary.get("skipped"),
            "replaces": summary.get("stands_for"),
            "sizes": record.get("sizes", {}),
        }
        if record["slot"][0] == "source":
            record["state"]["sizes"] = {"ratings": summary["reading"]["ratings"]}
    return units


def _migrate_dataset(directory: Path, content: dict[str, Any]) -> dict[str, Any]:
    content = _convert_manifest(content)
    artifacts = [
        Artifact(directory / key, ArtifactRecord.from_json(record))
        for key, record in content["artifacts"].items()
    ]
    by_slot = {artifact.slot: artifact for artifact in artifacts}
    _add_source_scale(by_slot)
    _link_baselines(by_slot)
    _merge_inbox_artifacts(by_slot)
    _convert_staged(directory, content["artifacts"], by_slot)
    _add_history(by_slot)
    records = {artifact.key: vars(artifact.record) for artifact in by_slot.values()}
    return content | {"artifacts": records}


def _add_source_scale(artifacts: dict[Slot, Artifact]) -> None:
    """Format 1 kept the rating scale only in the ratings' archive."""
    source = artifacts.get(Slot(Step.SOURCE))
    if source and source.is_complete and "scale" not in source.record.state:
        ratings = _load_ratings(source)
        source.record.state.update(scale=ratings.scale, liked_from=ratings.liked_from)


def _link_baselines(artifacts: dict[Slot, Artifact]) -> None:
    """Make format 1's separate `pca` control stale once the other controls are recomputed."""
    control = artifacts.get(Slot(Step.BASELINES, method="pca"))
    baselines = artifacts.get(Slot(Step.BASELINES))
    if control and baselines:
        control.record.uses.append(baselines.key)


def _merge_inbox_artifacts(artifacts: dict[Slot, Artifact]) -> None:
    """Add one log and one list of file records in place of format 1's artifact for each file.

    The old artifacts supply the table `inbox` until the list is next replaced, and are then stale.
    """
    file_artifacts = [
        artifact
        for slot, artifact in sorted(artifacts.items())
        if slot.step == Step.INBOX_FILES and slot != Slot(Step.INBOX_FILES)
    ]
    if not file_artifacts:
        return
    rows = []
    for artifact in file_artifacts:
        text = artifact.read_table("inbox").to_json(
            orient="records", date_format="iso", date_unit="us"
        )
        (row,) = json.loads(text)
        del row["dataset"]
        rows.append(row | {"mark": hash_json(artifact.summary["mark"])})
    file_list = _add_artifact(
        artifacts,
        CacheKey(Slot(Step.INBOX_FILES), variant=hash_json(rows)),
        Result(files={"files.json": json.dumps(rows).encode()}),
    )
    for artifact in file_artifacts:
        artifact.record.uses.append(file_list.key)

    batches = [artifact for artifact in file_artifacts if "ratings.npz" in artifact.record.sizes]
    if batches:
        cache_key = CacheKey(Slot(Step.INBOX_LOG), variant=file_list.key)
        files = _build_inbox_log(batches, _load_ratings(artifacts[Slot(Step.SOURCE)]))
        log = _add_artifact(artifacts, cache_key, Result(files=files))
        log.record.state["files"] = [batch.summary["number"] for batch in batches]
        for artifact in artifacts.values():
            if artifact.record.inputs.get("arrived"):
                artifact.record.inputs["arrived"] = [log.key]


def _build_inbox_log(batches: list[Artifact], source: Any) -> dict[str, bytes]:
    import numpy as np
    import pandas as pd

    rating_frames, item_frames = [], []
    for batch in batches:
        ratings, number = _load_ratings(batch), batch.summary["number"]
        user_ids, item_ids = ratings.users.ids[ratings.user], ratings.items.ids[ratings.item]
        indices = source.get_pair_indices(
            source.users.get_rows(user_ids), source.items.get_rows(item_ids)
        )
        source_time = np.where(indices >= 0, source.time[indices], np.nan)
        # The source's rating at that time is unknown, but one dated after the file came later.
        added_at = datetime.fromisoformat(batch.record.created_at).replace(tzinfo=UTC)
        was_known = (indices >= 0) & ~(source_time > added_at.timestamp())
        columns = {
            "file": number,
            "user_id": user_ids,
            "item_id": item_ids,
            "rating": ratings.value,
            "weight": 1.0,
            "time": ratings.time,
            "source_rating": np.where(was_known, source.value[indices], np.nan),
            "source_time": source_time,
        }
        rating_frames.append(pd.DataFrame(columns))
        items = ratings.catalogue.to_frame().assign(file=number)
        item_frames.append(items[["file", "item_id", "title", "genres"]])
    item_frames = [frame for frame in item_frames if len(frame)] or item_frames[:1]
    return {
        "rows.parquet": pd.concat(rating_frames).to_parquet(index=False),
        "titles.parquet": pd.concat(item_frames).to_parquet(index=False),
    }


def _convert_staged(directory: Path, records: Records, published: dict[Slot, Artifact]) -> None:
    """Format 2 staged a whole manifest, which was valid only until the next commit."""
    try:
        staged = json.loads((directory / STAGED_FILE).read_bytes())
    except FileNotFoundError, ValueError:
        return
    if staged.get("base") != hash_json(sorted(records)):
        return
    changes = []
    for key in sorted(set(staged["keys"]) - set(records)):
        if artifact := Artifact.find(directory / key):
            base = published.get(artifact.slot)
            base_key = base.original_key if base else None
            changes.append({"slot": artifact.slot, "base_key": base_key, "key": key})
    write_bytes(directory / STAGED_FILE, json.dumps({"changes": changes}).encode())


def _add_history(artifacts: dict[Slot, Artifact]) -> None:
    from tastemap.warehouse.store.history import History, Trigger, VersionRow

    originals = [artifact.record for artifact in artifacts.values() if artifact.is_outdated]
    if not originals:
        return
    newest = max(originals, key=lambda record: record.created_at)
    row = VersionRow(1, datetime.fromisoformat(newest.created_at), Trigger.STUDY, newest.run_id)
    history = History({}, [])
    history.append(row, artifacts, {})
    _add_artifact(artifacts, *history.to_result())


def _add_artifact(artifacts: dict[Slot, Artifact], cache_key: CacheKey, result: Result) -> Artifact:
    sibling = next(iter(artifacts.values()))
    directory = sibling.directory.with_name(cache_key.digest)
    remove_path(directory)  # left by an interrupted migration
    provenance = Provenance(run_id="", seed=0, settings={}, input_hash=None)
    artifact = Artifact.write(directory, sibling.record.dataset, cache_key, result, provenance)
    artifacts[cache_key.slot] = artifact
    return artifact


def _load_ratings(artifact: Artifact) -> Any:
    from tastemap.persistence import archive
    from tastemap.ratings.table import Ratings

    return archive.load(artifact.directory / "ratings.npz", Ratings)
