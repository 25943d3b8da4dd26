"""NumPy's zip format, with the arrays aligned so that they can be used in place from a mapping."""

import mmap
import os
import struct
from collections.abc import Mapping
from io import BytesIO
from math import prod
from pathlib import Path
from typing import Any
from zipfile import ZipFile, ZipInfo

import numpy as np
from numpy.lib import format as npy

from tastemap.errors import TastemapError

ALIGNMENT = 64
"""A .npy header's length is a multiple of this, so an aligned member has aligned data."""
MIN_MAPPED_BYTES = 1 << 16
LOCAL_HEADER = struct.Struct("<26xHH")
"""The fixed part of a zip member's header. It ends with the lengths of the two variable parts."""
ZIP64_FIELD_BYTES = 20
PADDING_FIELD = struct.Struct("<HH")
PADDING_FIELD_ID = 0xD935


def dump_npz(arrays: Mapping[str, Any]) -> bytes:
    file = BytesIO()
    with ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            member = ZipInfo(f"{name}.npy")
            header_bytes = LOCAL_HEADER.size + len(member.filename) + ZIP64_FIELD_BYTES
            padding = -(file.tell() + header_bytes + PADDING_FIELD.size) % ALIGNMENT
            member.extra = PADDING_FIELD.pack(PADDING_FIELD_ID, padding) + bytes(padding)
            with archive.open(member, "w", force_zip64=True) as stream:
                npy.write_array(stream, array, allow_pickle=False)
    return file.getvalue()


class MappedFile:
    """A private mapping of a file that nothing writes to. It stays readable after a deletion."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with path.open("rb") as file:
                # Writable, since Numba would compile each kernel again for read-only arrays.
                options: dict[str, Any] = {"trackfd": False} if os.name == "posix" else {}
                self.buffer = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY, **options)
        except (OSError, ValueError) as error:  # ValueError: the file is empty
            raise TastemapError(
                f"Cannot read {path}: {getattr(error, 'strerror', error)}."
            ) from None

    def __str__(self) -> str:
        return str(self.path)


class NpzReader:
    """One thread at a time may read a `MappedFile`. Its large arrays are views of the mapping."""

    def __init__(self, source: str | os.PathLike[str] | bytes | MappedFile) -> None:
        self.buffer = source.buffer if isinstance(source, MappedFile) else None
        file: Any = BytesIO(source) if isinstance(source, bytes) else self.buffer or source
        self.archive = ZipFile(file)

    def __getitem__(self, name: str) -> Any:
        member = self.archive.getinfo(f"{name}.npy")
        if member.file_size >= MIN_MAPPED_BYTES and (view := self._map_array(member)) is not None:
            return view
        with self.archive.open(member) as stream:
            return npy.read_array(stream, allow_pickle=False)

    def close(self) -> None:
        self.archive.close()

    def _map_array(self, member: ZipInfo) -> Any:
        """Return None if the file is not mapped, or is of a release that aligned no arrays."""
        if self.buffer is None:
            return None
        lengths = LOCAL_HEADER.unpack_from(self.buffer, member.header_offset)
        start = member.header_offset + LOCAL_HEADER.size + sum(lengths)
        if start % ALIGNMENT:
            return None
        self.buffer.seek(start)
        npy.read_magic(self.buffer)
        shape, is_fortran, dtype = npy.read_array_header_1_0(self.buffer)
        array = np.frombuffer(self.buffer, dtype, prod(shape), self.buffer.tell())
        return array.reshape(shape, order="F" if is_fortran else "C")
