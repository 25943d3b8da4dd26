"""The state of the artifacts that hold a data set's input data."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tastemap.ratings.partitioning import Partitioning
from tastemap.warehouse.store.artifacts import Artifact, Slot, Step
from tastemap.warehouse.store.manifest import Manifest

SOURCE = Slot(Step.SOURCE)
INPUT = Slot(Step.INPUT)
RATINGS_FILE = "ratings.npz"
TEST_FILE = "test.npz"


class SourceState(NamedTuple):
    """The source as it was read."""

    synthetic: bool
    reading: dict[str, Any]
    """The JSON output of `tastemap inspect`."""
    descriptions: dict[str, dict[str, str]]
    """Its text output, for the source and the test file."""
    sizes: dict[str, int]
    """The counts of ratings and test ratings."""
    scale: Sequence[float] = ()
    liked_from: float = 0.0
    items_hash: str | None = None
    """The hash of the items file, which may change between runs."""
    partitioning: Sequence[Any] = ()
    """The fields of a `Partitioning`."""


class InboxLogState(NamedTuple):
    files: Sequence[int]
    """The numbers of the inbox files that were added and not withdrawn."""


class InputState(NamedTuple):
    """The ratings under study: the source, and the inbox files up to the last refit."""

    hash: str
    test: str | None
    """The hash of the test ratings, or None without a test file."""
    genres: dict[str, int]
    """The rating count of each genre."""
    files: Sequence[int] = ()
    """The numbers of the inbox files that are included."""
    feedback: str = "ratings"
    timed: bool = False
    ratings: int = 0
    users: int = 0
    sample_fraction: float = 1.0
    """The fraction of all users that are under study."""

    @property
    def total_ratings(self) -> int:
        """An estimate that includes the users outside the sample."""
        return round(self.ratings / self.sample_fraction)


class UpdateState(NamedTuple):
    """The incremental updates of a model since it was fitted."""

    served: str | None = None
    """The key of the artifact that holds the model's ratings."""
    files: Sequence[int] = ()


def get_input_state(manifest: Manifest) -> InputState:
    return manifest.artifacts[INPUT].get_state(InputState)


def get_partitioning(source: Artifact) -> Partitioning:
    return Partitioning(*source.get_state(SourceState).partitioning)


def list_model_files(manifest: Manifest, fit: Artifact) -> list[int]:
    """Return the numbers of the inbox files that `fit` was trained or updated with."""
    return sorted({*get_input_state(manifest).files, *fit.get_state(UpdateState).files})


def list_added_files(manifest: Manifest) -> list[int]:
    log = manifest.artifacts.get(Slot(Step.INBOX_LOG))
    return list(log.get_state(InboxLogState).files) if log else []


def get_source_settings(manifest: Manifest) -> dict[str, Any]:
    """Return the settings that the source was last read with, or {} if it has not been read."""
    return dict(get_data_inputs(manifest).get("origin", {}).get("as", {}))


def get_data_inputs(manifest: Manifest) -> dict[str, Any]:
    """Return the cache key inputs that are not settings.

    `origin` identifies the source as it was last read, `input` and `test_input` are hashes of the
    ratings under study, and `arrived` identifies the inbox log.
    """
    log = manifest.artifacts.get(Slot(Step.INBOX_LOG))
    inputs: dict[str, Any] = {"arrived": [log.key] if log else None}
    if SOURCE in manifest.artifacts:
        inputs["origin"] = manifest.artifacts[SOURCE].record.inputs["origin"]
    if INPUT in manifest.artifacts:
        state = get_input_state(manifest)
        inputs |= {"input": state.hash, "test_input": state.test}
    return inputs
