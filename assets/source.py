"""Reading the source into the store, and merging it with the inbox into the study's input."""

from dataclasses import replace
from typing import Any

import numpy as np

from tastemap._utils.option_names import format_option
from tastemap.assets.context.study import Study
from tastemap.errors import TastemapError
from tastemap.persistence import archive
from tastemap.ratings.catalogue import Catalogue
from tastemap.ratings.io.options import ReadOptions
from tastemap.ratings.io.partitioning import Partitioner
from tastemap.ratings.io.reading import read_hashed
from tastemap.ratings.io.sources.locations import compute_fingerprint
from tastemap.ratings.partitioning import Partitioning
from tastemap.ratings.selection import count_genre_ratings, resolve_genres
from tastemap.ratings.table import Ratings
from tastemap.warehouse.config.settings import Source
from tastemap.warehouse.erasure.users import ErasedUsers
from tastemap.warehouse.inbox.storage import (
    load_current_ratings,
    load_log,
    load_records,
    load_source_ratings,
    save_inbox,
)
from tastemap.warehouse.store.artifacts import Artifact, CacheKey, Draft, Result, hash_json
from tastemap.warehouse.store.inputs import (
    INPUT,
    RATINGS_FILE,
    SOURCE,
    TEST_FILE,
    InputState,
    SourceState,
    get_data_inputs,
    get_input_state,
    get_partitioning,
    list_added_files,
)
from tastemap.warehouse.store.manifest import Manifest

MIN_SCALE_FRACTION = 0.7
"""Ratings that span more than this fraction of the previous scale are taken to be on that scale."""


def is_source_stored(study: Study) -> bool:
    """Return whether the source was read with the current settings. It may have changed since."""
    origin = get_data_inputs(study.manifest).get("origin")
    return bool(origin and origin == _build_origin(study, origin["hashes"]))


def ingest_source(study: Study) -> None:
    """Read the source if it has changed, and make it and all inbox files the study's input."""
    manifest = study.manifest
    source = study.settings.resolve_paths(study.home)
    previous = manifest.artifacts.get(SOURCE)
    # If the source is unchanged, so is its row count. Otherwise no artifact matches anyway.
    row_count = get_partitioning(previous).row_count if previous else 0
    cache_key = _build_cache_key(study, _hash_source_files(source), row_count)
    if not (artifact := manifest.reuse(cache_key)):
        with study.create_draft(SOURCE) as draft:
            artifact = _read_source(study, source, previous, draft)
    if previous and previous.key != artifact.key:
        log = load_log(manifest)
        if len(log.rows):
            log = log.mark_corrections(load_source_ratings(manifest, log.rows["user_id"]))
            save_inbox(manifest, study.store_result, load_records(manifest), log)
    _store_input(study)


def remove_erased_users(study: Study) -> None:
    """Remove the erased users from the stored source, without reading its files again."""
    previous = study.manifest.artifacts[SOURCE]
    erased_users = ErasedUsers.load(study.home, study.name)
    origin = previous.record.inputs["origin"] | {"erased": len(erased_users.hashes)}
    cache_key = CacheKey(SOURCE, {"origin": origin}, variant=previous.key)

    def build_result(draft: Draft) -> Result:
        for name in previous.record.sizes:
            ratings = archive.load(previous.directory / name, Ratings)
            draft.write_file(name, archive.dumps(erased_users.drop_from(ratings)))
        return Result(state=previous.get_state(SourceState))

    study.ensure_drafted(cache_key, build_result)
    _store_input(study)


def list_genres(study: Study) -> list[str]:
    """Return the genres that the settings select, without `(all)`."""
    return resolve_genres(get_input_state(study.manifest).genres, study.settings.genres)


def _hash_source_files(source: Source) -> list[str]:
    hashes = [compute_fingerprint(source.source, source.items, source)]
    if source.test:
        hashes.append(compute_fingerprint(source.test, None, source.for_companion()))
    return hashes


def _build_origin(study: Study, hashes: list[str]) -> dict[str, Any]:
    origin = {"as": study.settings.dump_non_defaults(Source), "hashes": hashes}
    erased_count = len(ErasedUsers.load(study.home, study.name).hashes)
    return origin | {"erased": erased_count} if erased_count else origin


def _build_cache_key(study: Study, hashes: list[str], row_count: int) -> CacheKey:
    """The partitions follow the memory limit, so another limit may read the source again."""
    partitioning = Partitioning.from_row_count(row_count, study.settings.sample_rows)
    variant = hash_json(partitioning) if partitioning.is_sampled else ""
    return CacheKey(SOURCE, {"origin": _build_origin(study, hashes)}, variant=variant)


def _read_source(study: Study, source: Source, previous: Artifact | None, draft: Draft) -> Artifact:
    options = source.extract_base(ReadOptions)
    erased_users = ErasedUsers.load(study.home, study.name)
    items_hash = source.compute_items_hash()

    def store_partition(index: int, ratings: Ratings) -> None:
        draft.write_file(RATINGS_FILE, archive.dumps(erased_users.drop_from(ratings)), index)

    if source.test and source.sample_rows:
        raise TastemapError(
            f"{format_option('test')} cannot be used with {format_option('sample_rows')}."
        )
    partitioner = (
        None if source.test else Partitioner(source.sample_rows, draft.directory, store_partition)
    )
    reading = read_hashed(source.source, source.items, options, partitioner=partitioner)
    ratings = reading.ratings
    if previous and _has_same_settings(previous, study):
        ratings = _keep_previous_scale(ratings, previous.get_state(SourceState))
    hashes = [str(reading.fingerprint)]
    descriptions = {"source": reading.describe()}
    files = {RATINGS_FILE: archive.dumps(erased_users.drop_from(ratings))}
    sizes = {"ratings": len(ratings)}
    if source.test:
        test = read_hashed(source.test, None, options, ratings, reading.schema)
        hashes.append(str(test.fingerprint))
        descriptions["test file"] = test.describe() | _describe_unknown_ids(test.ratings, ratings)
        files[TEST_FILE] = archive.dumps(erased_users.drop_from(test.ratings))
        sizes["test ratings"] = len(test.ratings)
    state = SourceState(
        reading.synthetic,
        reading.to_dict(),
        descriptions,
        sizes,
        ratings.scale,
        ratings.liked_from,
        items_hash,
        reading.partitioning,
    )
    # The hashes are of the bytes that were read, in case a file has changed since it was hashed.
    cache_key = _build_cache_key(study, hashes, reading.partitioning.row_count)
    return study.store_result(cache_key, Result(files=files, state=state, draft=draft))


def _has_same_settings(previous: Artifact, study: Study) -> bool:
    return bool(previous.record.inputs["origin"]["as"] == study.settings.dump_non_defaults(Source))


def _keep_previous_scale(ratings: Ratings, previous: SourceState) -> Ratings:
    """A source in which the highest or lowest rating no longer occurs stays on its scale."""
    low, high = ratings.scale
    previous_low, previous_high = previous.scale
    is_within = previous_low <= low and high <= previous_high
    if is_within and high - low > MIN_SCALE_FRACTION * (previous_high - previous_low):
        return replace(ratings, scale=(previous_low, previous_high), liked_from=previous.liked_from)
    return ratings


def _describe_unknown_ids(test: Ratings, train: Ratings) -> dict[str, str]:
    """Count the test ratings that get the fallback prediction."""
    user_count = np.count_nonzero(train.users.get_rows(test.users)[test.user] < 0)
    item_count = np.count_nonzero(train.items.get_rows(test.items)[test.item] < 0)
    return {"not in training": f"the user of {user_count:,} ratings, the item of {item_count:,}"}


def _store_input(study: Study) -> None:
    manifest = study.manifest
    upstream_keys = [manifest.artifacts[SOURCE].key, get_data_inputs(manifest)["arrived"]]
    # A variant and not `uses`, so that a new inbox file does not make the input stale.
    cache_key = replace(study.build_cache_key(INPUT, "origin"), variant=hash_json(upstream_keys))
    study.ensure_artifact(cache_key, lambda: _build_input(manifest))
    study.mark_stale()


def _build_input(manifest: Manifest) -> Result:
    ratings = load_current_ratings(manifest)
    parts = {RATINGS_FILE: ratings}
    test_path = manifest.artifacts[SOURCE].directory / TEST_FILE
    if test_path.exists():
        parts[TEST_FILE] = archive.load(test_path, Ratings)
    item_ids = {item_id for part in parts.values() for item_id in part.items}
    previous = manifest.artifacts.get(INPUT)
    hashes = {name: _hash_input(part, item_ids, name, previous) for name, part in parts.items()}
    state = InputState(
        hashes[RATINGS_FILE],
        hashes.get(TEST_FILE),
        count_genre_ratings(ratings),
        list_added_files(manifest),
        ratings.feedback,
        ratings.has_times,
        len(ratings),
        len(ratings.users),
        get_partitioning(manifest.artifacts[SOURCE]).sample_fraction,
    )
    return Result(files={name: archive.dumps(part) for name, part in parts.items()}, state=state)


def _hash_input(ratings: Ratings, item_ids: set[str], name: str, previous: Artifact | None) -> str:
    """Unchanged ratings keep their hash, so that their results stay valid across releases."""
    content_hash = _hash_ratings(ratings, item_ids)
    if previous and previous.is_complete and name in previous.record.sizes:
        state = previous.get_state(InputState)
        previous_hash = state.hash if name == RATINGS_FILE else state.test
        if previous_hash and previous_hash != content_hash:
            stored = archive.load(previous.directory / name, Ratings)
            if len(stored) == len(ratings) and _hash_ratings(stored, item_ids) == content_hash:
                return previous_hash
    return content_hash


def _hash_ratings(ratings: Ratings, item_ids: set[str]) -> str:
    """Of the catalogue, a fit uses only the titles and genres of `item_ids`, the rated items."""
    titles, genres = ratings.catalogue.titles, ratings.catalogue.genres
    catalogue = Catalogue(
        {id_: titles[id_] for id_ in sorted(item_ids & titles.keys())},
        {id_: genres[id_] for id_ in sorted(item_ids & genres.keys())},
    )
    return archive.compute_hash(ratings.with_catalogue(catalogue))[:24]
