"""Conversion between arrays and the tables and files of an artifact."""

from collections.abc import Iterable, Mapping
from io import BytesIO
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from tastemap._utils.arrays import Floats, Ints
from tastemap.warehouse.store.artifacts import Artifact


def encode_ids(ids: Iterable[str], indices: Ints) -> Any:
    """Return `ids[indices]` as an Arrow column, without a Python object for each row."""
    return pa.DictionaryArray.from_arrays(
        indices.astype(np.int32, copy=False), pa.array(list(ids), pa.string())
    )


def encode_vectors(points: Floats) -> Any:
    offsets = np.arange(len(points) + 1, dtype=np.int32) * points.shape[1]
    return pa.ListArray.from_arrays(offsets, points.astype(np.float32, copy=False).ravel())


def dump_arrays(arrays: Mapping[str, Any]) -> bytes:
    buffer = BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


def load_arrays(artifact: Artifact, file_name: str) -> dict[str, Any]:
    with np.load(artifact.directory / file_name) as arrays:
        return dict(arrays)


def read_frame(artifacts: Iterable[Artifact], table: str) -> pd.DataFrame:
    """Concatenate the rows of `table` from those `artifacts` that have it."""
    parts = [
        _read_table(artifact, table) for artifact in artifacts if table in artifact.record.tables
    ]
    if not parts:
        return pd.DataFrame()
    return pd.DataFrame(pa.concat_tables(parts, promote_options="permissive").to_pandas())


def read_column(artifact: Artifact, table: str, name: str) -> Any:
    """Read one column as a NumPy array. A column of lists is flattened."""
    values = _read_table(artifact, table, [name])[name].combine_chunks()
    return (values.flatten() if pa.types.is_list(values.type) else values).to_numpy(False)


def count_rows(artifacts: Iterable[Artifact], table: str) -> int:
    return sum(
        pq.read_metadata(path).num_rows
        for artifact in artifacts
        for path in artifact.list_table_paths(table)
    )


def read_mean_scores(artifact: Artifact) -> dict[str, float]:
    """Return each metric's mean over the folds."""
    means = _read_table(artifact, "metrics").group_by("metric").aggregate([("value", "mean")])
    return dict(zip(means["metric"].to_pylist(), means["value_mean"].to_pylist(), strict=True))


def _read_table(artifact: Artifact, table: str, columns: list[str] | None = None) -> Any:
    with pq.ParquetFile(artifact.directory / f"{table}.parquet") as file:
        return file.read(columns, use_threads=False)
