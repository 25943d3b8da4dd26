"""Artifacts: immutable directories of results, named by a hash of their inputs."""

import hashlib
import json
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict, cast
from uuid import uuid4

from tastemap._utils.files import TEMP_PREFIX
from tastemap.warehouse.schema import load_relations
from tastemap.warehouse.store.code_version import get_code_version

if TYPE_CHECKING:
    import pandas as pd

RECORD_FILE = "artifact.json"

Columns = Mapping[str, Any] | list[dict[str, Any]]
"""A table, as equal-length columns by name or as a list of rows."""


class Step(StrEnum):
    """The kinds of artifact. The values are stored in manifests, so they must not change."""

    SOURCE = "source"
    INPUT = "input"
    RATINGS = "ratings"
    ITEMS = "items"
    SUBMATRICES = "submatrices"
    EMBEDDINGS = "embeddings"
    NEIGHBORS = "neighbors"
    FOLDS = "folds"
    METRICS = "metrics"
    HELD_OUT = "held_out"
    BASELINES = "baselines"
    COMPARISONS = "comparisons"
    BACKTEST_WINDOW = "backtest_window"
    BACKTESTS = "backtests"
    CHOICE = "choice"
    INCUMBENT = "incumbent"
    RECOMMENDATIONS = "recommendations"
    SIMILAR_ITEMS = "similar_items"
    DIAGNOSTICS = "diagnostics"
    SWEEPS = "sweeps"
    ALIGNMENT = "alignment"
    ARRIVALS = "arrivals"
    ARRIVAL_STATE = "arrival_state"
    FINDINGS = "findings"
    ITEM_MAP = "item_map"
    REPORT = "report"
    PLOTS = "plots"
    INBOX_LOG = "batch"
    INBOX_FILES = "inbox"
    UPDATED_RATINGS = "served"
    FRESHNESS = "freshness"
    HISTORY = "history"
    ACTIVITY = "activity"
    EXPERIMENTS = "experiments"
    EXTENDED_FIT = "extended_fit"


ACTIVITY_STEPS = Step.ACTIVITY, Step.EXPERIMENTS
"""What a server has recorded. It belongs to no version: a rollback keeps it."""


class Slot(NamedTuple):
    """The address of one artifact in a manifest."""

    step: Step
    partition: str = "(all)"
    """The genre, or whatever else distinguishes the artifacts of the step."""
    method: str = ""


@dataclass(frozen=True, eq=False)
class CacheKey:
    """Everything that an artifact depends on, apart from the code version."""

    slot: Slot
    inputs: dict[str, Any] = field(default_factory=dict)
    """Settings and data hashes by name. The artifact is stale once any of them changes."""
    upstream_keys: tuple[str, ...] = ()
    """The keys of upstream artifacts. The artifact is stale once any is stale or replaced."""
    variant: str = ""
    """Distinguishes artifacts of one slot that stay valid until they are replaced."""

    @cached_property
    def digest(self) -> str:
        return hash_json(
            [self.slot, self.inputs, sorted(self.upstream_keys), self.variant, get_code_version()]
        )


@dataclass(frozen=True)
class Result:
    """The content of an artifact before it is written."""

    tables: Mapping[str, Columns | pd.DataFrame] = field(default_factory=dict)
    """Rows for the warehouse. Missing `dataset`, `genre` and `method` columns are filled in."""
    files: Mapping[str, bytes] = field(default_factory=dict)
    summary: Mapping[str, Any] = field(default_factory=dict)
    """JSON values for display."""
    state: NamedTuple | None = None
    """JSON values that later steps read."""
    skipped: str | None = None
    """The reason why there is no result, or None."""
    retry: bool = False
    """Whether the next run retries the skipped computation."""
    replaces: str | None = None
    """The key of an artifact that this one updates. Those derived from that one stay valid."""
    draft: Draft | None = None
    """Further content, which was written one partition at a time."""


@dataclass(frozen=True)
class Draft:
    """The temporary directory in which an artifact's content is written."""

    directory: Path
    dataset: str
    slot: Slot

    @classmethod
    @contextmanager
    def create(cls, parent: Path, dataset: str, slot: Slot) -> Iterator[Draft]:
        """The directory is deleted after the block, unless it has become an artifact."""
        directory = parent / f"{TEMP_PREFIX}{uuid4().hex}"
        directory.mkdir(parents=True)
        try:
            yield cls(directory, dataset, slot)
        finally:
            shutil.rmtree(directory, ignore_errors=True)

    def write_file(self, name: str, content: bytes, partition: int = 0) -> None:
        (self.directory / get_partition_name(name, partition)).write_bytes(content)

    def write_table(self, name: str, rows: Any, partition: int = 0) -> None:
        """Write a Parquet file, unless `rows` is empty."""
        import pyarrow as pa
        import pyarrow.parquet as pq

        if isinstance(rows, list):
            rows = {key: [row.get(key) for row in rows] for key in dict.fromkeys(chain(*rows))}
        table = rows if isinstance(rows, pa.Table) else pa.table({key: rows[key] for key in rows})
        if not table.num_rows:
            return
        columns = load_relations()[name].columns
        if unknown_columns := set(table.column_names) - set(columns):
            raise KeyError(f"The table {name} has no column {', '.join(unknown_columns)}")
        slot = self.slot
        constants = {
            "dataset": self.dataset,
            "genre": slot.partition,
            "method": slot.method or None,
        }
        for column, value in constants.items():
            if column in columns and column not in table.column_names:
                table = table.append_column(
                    column, pa.repeat(pa.scalar(value, "string"), len(table))
                )
        path = self.directory / get_partition_name(f"{name}.parquet", partition)
        pq.write_table(table, path, store_schema=False, write_statistics=False)


class Provenance(TypedDict):
    """The run that computed an artifact."""

    run_id: str
    seed: int
    settings: dict[str, Any]
    input_hash: str | None


@dataclass(frozen=True)
class ArtifactRecord:
    """The content of artifact.json. Fields are as in `CacheKey`, `Result` and `Provenance`."""

    dataset: str
    slot: Slot
    inputs: dict[str, Any]
    uses: list[str]
    summary: dict[str, Any]
    state: dict[str, Any]
    skipped: str | None
    replaces: str | None
    tables: list[str]
    sizes: dict[str, int]
    """The size of each file in bytes, by name."""
    run_id: str
    seed: int
    settings: dict[str, Any]
    input_hash: str | None
    code_version: str
    created_at: str
    """An ISO timestamp in UTC."""

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> ArtifactRecord:
        step, partition, method = values["slot"]
        values = values | {"slot": Slot(Step(step), partition, method)}
        return cls(**values)


@dataclass(frozen=True)
class Artifact:
    directory: Path
    record: ArtifactRecord

    @classmethod
    def read(cls, directory: Path) -> Artifact:
        values = json.loads((directory / RECORD_FILE).read_bytes())
        return cls(directory, ArtifactRecord.from_json(values))

    @classmethod
    def find(cls, directory: Path) -> Artifact | None:
        """Return the artifact in `directory`, or None if it is missing, unreadable or truncated."""
        try:
            artifact = cls.read(directory)
        except FileNotFoundError, ValueError, TypeError:
            return None
        return artifact if artifact.is_complete else None

    @classmethod
    def write(
        cls,
        directory: Path,
        dataset: str,
        cache_key: CacheKey,
        result: Result,
        provenance: Provenance,
    ) -> Artifact:
        """Write `result` to a temporary directory, and rename that to `directory`."""
        slot = cache_key.slot
        new_draft = Draft.create(directory.parent, dataset, slot)
        with nullcontext(result.draft) if result.draft else new_draft as draft:
            for name, rows in result.tables.items():
                draft.write_table(name, rows)
            for name, content in result.files.items():
                draft.write_file(name, content)
            temp_directory = draft.directory
            file_names = (path.name for path in temp_directory.glob("*.parquet"))
            stems = {name.partition(".")[0] for name in file_names if name not in result.files}
            tables = sorted(stems)
            record = ArtifactRecord(
                dataset=dataset,
                slot=slot,
                inputs=cache_key.inputs,
                uses=list(cache_key.upstream_keys),
                summary=dict(result.summary),
                state=result.state._asdict() if result.state else {},
                skipped=result.skipped,
                replaces=result.replaces,
                tables=tables,
                sizes={file.name: file.stat().st_size for file in temp_directory.iterdir()},
                code_version=get_code_version(),
                created_at=datetime.now(UTC).replace(tzinfo=None).isoformat(),
                **provenance,
            )
            (temp_directory / RECORD_FILE).write_text(json.dumps(vars(record)))
            temp_directory.rename(directory)
        return cls.read(directory)

    @property
    def key(self) -> str:
        return self.directory.name

    @property
    def original_key(self) -> str:
        """The key of the artifact that this one updates, or else its own key."""
        return self.record.replaces or self.key

    @property
    def slot(self) -> Slot:
        return self.record.slot

    @property
    def summary(self) -> dict[str, Any]:
        return dict(self.record.summary)

    @property
    def skipped(self) -> str | None:
        """The reason why there is no result, or None."""
        return self.record.skipped

    @property
    def is_complete(self) -> bool:
        """False if a file is missing or truncated, as after a power failure."""
        try:
            sizes = self.record.sizes.items()
            return all((self.directory / name).stat().st_size == size for name, size in sizes)
        except FileNotFoundError:
            return False

    @property
    def is_outdated(self) -> bool:
        """Whether another version of the code computed it. That does not make it stale."""
        return self.record.code_version != get_code_version()

    def get_state[State: NamedTuple](self, state_type: type[State]) -> State:
        """Return `Result.state`. A field that was not stored takes its default."""
        stored = self.record.state
        values = {name: stored[name] for name in state_type._fields if name in stored}
        return cast(Callable[..., State], state_type)(**values)

    def get_path(self, name: str, partition: int = 0) -> Path:
        return self.directory / get_partition_name(name, partition)

    def list_table_paths(self, name: str) -> list[Path]:
        """Return the Parquet file of each partition that has rows of the table `name`."""
        files = self.record.sizes if name in self.record.tables else {}
        pattern = re.compile(rf"{name}(\.\d+)?\.parquet")
        return [self.directory / file for file in sorted(filter(pattern.fullmatch, files))]

    def read_table(self, name: str) -> pd.DataFrame:
        """Return this artifact's rows of the table `name` in partition 0, which may be none."""
        import pandas as pd

        if name not in self.record.tables:
            return pd.DataFrame(columns=list(load_relations()[name].columns))
        return pd.read_parquet(self.directory / f"{name}.parquet", partitioning=None)


def hash_json(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]


def get_partition_name(file_name: str, partition: int) -> str:
    """Return `ratings.3.npz` for `ratings.npz`. Partition 0 has no number."""
    return file_name.replace(".", f".{partition}.", 1) if partition else file_name
