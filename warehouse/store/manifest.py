"""The manifest: the artifacts that make up one version of a data set's results.

A data set's directory holds the published version in manifest.json, the other kept versions in
versions/, and the changes of unpublished runs in staged.json. They share artifacts, and one rename
of manifest.json commits a run or a rollback.
"""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tastemap._utils.files import TEMP_PREFIX, write_bytes
from tastemap.errors import TastemapError, make_unknown_name_error
from tastemap.warehouse.home import Home, to_directory_name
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
from tastemap.warehouse.store.migrations import FORMAT_1_MANIFEST_FILE, read_manifest

KEY_PATTERN = re.compile("[0-9a-f]{24}")


@dataclass(frozen=True)
class Version:
    number: int = 0
    """0 until the data set is first published."""
    settings: dict[str, Any] = field(default_factory=dict)
    """The data set's settings when the version was published."""
    kept_numbers: list[int] = field(default_factory=list)
    """The other versions that can be restored."""
    rejected_inputs: list[str] = field(default_factory=list)
    """Hashes of the source and settings of the versions that were rolled back to reach this one."""
    carried_losses: dict[str, float] = field(default_factory=dict)
    """The fractions of data that it and its predecessors lost, which the gate adds to the next."""


class Manifest:
    """Changes stay in memory until `stage` or `commit`, which require the data set's lock."""

    def __init__(self, home: Home, dataset: str) -> None:
        self.home = home
        self.dataset = dataset
        self.directory = home.store / to_directory_name(dataset)
        content = read_manifest(home, self.directory, dataset)
        self.version = Version(**content.get("version", {}))
        artifacts = self._parse_records(content.get("artifacts", {}))
        self.published: Mapping[Slot, Artifact] = artifacts
        """The artifacts of the published version."""
        self.artifacts = dict(artifacts)
        """The artifacts of the candidate version, except those that `mark_stale` has moved."""
        self.stale = self._parse_records(content.get("stale", {}))
        """The artifacts whose inputs have changed, and that have not been recomputed."""
        self.includes_staged = False

    @classmethod
    def load_all(cls, home: Home) -> list[Manifest]:
        return [cls(home, name) for name in list_datasets(home)]

    @classmethod
    def resolve(cls, home: Home, dataset: str | None) -> Manifest:
        """Return the manifest of `dataset`, or of the home's only data set if that is None."""
        names = list_datasets(home)
        if not names:
            raise TastemapError(f"There are no results in {home.path}. Start with `tastemap run`.")
        if dataset is None and len(names) > 1:
            raise TastemapError(f"Choose a data set with --dataset: {', '.join(names)}.")
        if dataset is not None and dataset not in names:
            raise make_unknown_name_error("data set", dataset, names)
        return cls(home, dataset or names[0])

    @property
    def published_hash(self) -> str:
        """It changes with every commit that changes an artifact, including a rollback."""
        return hash_json(sorted(artifact.key for artifact in self.published.values()))

    def get_artifacts(
        self, step: Step, part: str | None = None, method: str | None = None
    ) -> list[Artifact]:
        """Return the artifacts of `step` that were not skipped. A filter that is None is unused."""
        return [
            artifact
            for slot, artifact in sorted(self.artifacts.items())
            if slot.step == step
            and part in (None, slot.partition)
            and method in (None, slot.method)
            if not artifact.skipped
        ]

    def reuse(self, cache_key: CacheKey) -> Artifact | None:
        """Add and return the artifact of `cache_key`, if any run has written it."""
        artifact = self.artifacts.get(cache_key.slot)
        if artifact and artifact.key == cache_key.digest and artifact.is_complete:
            return artifact
        artifact = Artifact.find(self.directory / cache_key.digest)
        return self._add(artifact) if artifact else None

    def put(self, cache_key: CacheKey, result: Result, provenance: Provenance) -> Artifact:
        # A skip that is to be retried gets a key that `reuse` never looks up.
        key = hash_json([cache_key.digest, result.skipped]) if result.retry else cache_key.digest
        directory = self.directory / key
        self.directory.mkdir(exist_ok=True)
        artifact = Artifact.find(directory)
        if artifact is None:
            remove_path(directory)
            artifact = Artifact.write(directory, self.dataset, cache_key, result, provenance)
        return self._add(artifact)

    def mark_stale(self, inputs: Mapping[str, Any]) -> None:
        """Move artifacts that do not match `inputs`, and those derived from them, to `stale`."""
        valid_slots = {artifact.slot for artifact in _filter_valid(self.artifacts.values(), inputs)}
        for slot in self.artifacts.keys() - valid_slots:
            self.stale[slot] = self.artifacts.pop(slot)

    def clear(self) -> None:
        """Start the candidate from nothing. Its commit discards every version and staged result."""
        self.artifacts.clear()
        self.stale.clear()
        self.published = {}
        self.includes_staged = True

    def stage(self) -> None:
        """Save the differences from the published version, without publishing them."""
        candidate = self.stale | self.artifacts
        changes = []
        for slot in sorted({*candidate, *self.published}):
            base, artifact = self.published.get(slot), candidate.get(slot)
            if artifact != base:
                changes.append(
                    {
                        "slot": slot,
                        "base_key": base.original_key if base else None,
                        "key": artifact.key if artifact else None,
                    }
                )
        write_bytes(self.directory / STAGED_FILE, json.dumps({"changes": changes}).encode())

    def load_staged(self) -> None:
        """Apply the staged changes, except in slots where another artifact was published since."""
        if self.includes_staged:
            return
        self.includes_staged = True
        for change in self._read_staged_changes():
            step, partition, method = change["slot"]
            slot = Slot(Step(step), partition, method)
            base = self.published.get(slot)
            if change["base_key"] != (base.original_key if base else None):
                continue
            if change["key"] is None:
                self.artifacts.pop(slot, None)
            elif artifact := Artifact.find(self.directory / change["key"]):
                self._add(artifact)

    def discard_staged(self) -> None:
        (self.directory / STAGED_FILE).unlink(missing_ok=True)

    def read_kept_version(self, number: int) -> tuple[Version, dict[Slot, Artifact]]:
        path = self._get_version_path(number)
        try:
            content = json.loads(path.read_bytes())
        except FileNotFoundError, ValueError:
            raise TastemapError(f"{path} is missing or damaged.") from None
        return Version(**content["version"]), self._parse_records(content["artifacts"])

    def commit(self) -> None:
        """Make `artifacts` the published version, and keep its predecessor if `version` says so.

        Of `stale`, only records without content are stored, so that a later run recomputes them.
        """
        self.directory.mkdir(exist_ok=True)
        previous = read_manifest(self.home, self.directory, self.dataset)
        if previous and previous["version"]["number"] in self.version.kept_numbers:
            path = self._get_version_path(previous["version"]["number"])
            path.parent.mkdir(exist_ok=True)
            write_bytes(path, json.dumps(previous).encode())
        artifacts = [self.artifacts[slot] for slot in sorted(self.artifacts)]
        content = {
            "version": vars(self.version),
            "artifacts": {artifact.key: vars(artifact.record) for artifact in artifacts},
            "stale": {
                artifact.key: vars(artifact.record) | {"summary": {}, "state": {}, "skipped": None}
                for artifact in self.stale.values()
            },
        }
        write_bytes(self.directory / "name", self.dataset.encode())
        write_bytes(self.directory / MANIFEST_FILE, json.dumps(content).encode())
        self.published = dict(self.artifacts)
        if self.includes_staged:
            self.discard_staged()

    def delete_unreferenced(self, inputs: Mapping[str, Any] | None) -> None:
        """After a commit, delete expired versions and the artifacts that nothing refers to.

        Unless `inputs` is None, an interrupted run's artifacts stay if they match `inputs`.
        """
        kept_paths = set(map(self._get_version_path, self.version.kept_numbers))
        expired_paths = set(self.directory.glob("versions/*")) - kept_paths
        referenced_keys = self._list_keys(self.version.kept_numbers)
        referenced_keys |= {change["key"] for change in self._read_staged_changes()}
        paths = [
            path
            for path in self.directory.iterdir()
            if path.name not in referenced_keys
            if KEY_PATTERN.fullmatch(path.name) or path.name.startswith(TEMP_PREFIX)
        ]
        reusable_paths = set() if inputs is None else self._find_reusable(paths, inputs)
        for path in (*expired_paths, *(set(paths) - reusable_paths)):
            remove_path(path)

    def _add(self, artifact: Artifact) -> Artifact:
        self.artifacts[artifact.slot] = artifact
        self.stale.pop(artifact.slot, None)
        return artifact

    def _parse_records(self, records: dict[str, Any]) -> dict[Slot, Artifact]:
        artifacts = (
            Artifact(self.directory / key, ArtifactRecord.from_json(record))
            for key, record in records.items()
        )
        return {artifact.slot: artifact for artifact in artifacts}

    def _get_version_path(self, number: int) -> Path:
        return self.directory / "versions" / f"{number}.json"

    def _read_staged_changes(self) -> list[dict[str, Any]]:
        try:
            return list(json.loads((self.directory / STAGED_FILE).read_bytes())["changes"])
        except FileNotFoundError, ValueError, KeyError:
            return []

    def _list_keys(self, kept_numbers: Iterable[int]) -> set[str]:
        keys = {artifact.key for artifact in self.artifacts.values()}
        for number in kept_numbers:
            with suppress(TastemapError):  # a damaged version cannot be restored anyway
                keys |= {artifact.key for artifact in self.read_kept_version(number)[1].values()}
        return keys

    def _find_reusable(self, paths: list[Path], inputs: Mapping[str, Any]) -> set[Path]:
        """Return those of `paths` that would fill an empty slot in a run with `inputs`."""
        artifacts = (Artifact.find(path) for path in paths if KEY_PATTERN.fullmatch(path.name))
        candidates = [
            artifact
            for artifact in filter(None, artifacts)
            if artifact.slot not in self.artifacts and not artifact.is_outdated
            # Artifacts without dependencies, such as the inbox log, count only once committed.
            if artifact.record.inputs or artifact.record.uses
            # Each rerun of a growing log has new windows, so old ones would accumulate.
            if artifact.slot.step != Step.BACKTEST_WINDOW
        ]
        valid = _filter_valid([*self.artifacts.values(), *candidates], inputs)
        return {artifact.directory for artifact in valid}


def list_datasets(home: Home) -> list[str]:
    """Return the names of the data sets that have a published version."""
    names = set()
    for file_name in (FORMAT_1_MANIFEST_FILE, MANIFEST_FILE):
        for path in home.store.glob(f"[!.]*/{file_name}"):
            with suppress(FileNotFoundError):  # deleted by a concurrent `forget`
                names.add(path.with_name("name").read_bytes().decode())
    return sorted(names)


def _filter_valid(artifacts: Iterable[Artifact], inputs: Mapping[str, Any]) -> list[Artifact]:
    """Return the artifacts that match `inputs`, and whose upstream artifacts are valid too."""
    valid = [
        artifact
        for artifact in artifacts
        if all(inputs.get(name) == value for name, value in artifact.record.inputs.items())
    ]
    while True:
        keys = {key for artifact in valid for key in (artifact.key, artifact.original_key)}
        remaining = [artifact for artifact in valid if keys.issuperset(artifact.record.uses)]
        if len(remaining) == len(valid):
            return valid
        valid = remaining
