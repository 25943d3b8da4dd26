"""The inbox directories, and detection of the files that are ready to be read."""

import hashlib
import os
import re
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import psutil
from pydantic import Field

from tastemap._utils.options import Options
from tastemap.warehouse.home import Home, to_directory_name
from tastemap.warehouse.store.artifacts import hash_json

DONE = "done"
REJECTED = "rejected"
REASON_SUFFIX = ".why.txt"
TEMPORARY_NAME = re.compile(
    r"(\.|~\$).*|.*(~|\.(part|partial|filepart|crdownload|download|tmp|temp))|thumbs\.db|desktop\.ini",
    re.IGNORECASE | re.DOTALL,
)
"""Temporary and metadata files of copy tools, browsers, editors and file managers."""


class InboxSettings(Options):
    inbox_settle_seconds: Annotated[
        float, Field(ge=0, le=3600, description="How long a dropped file must be still to be read.")
    ] = 10
    refit_growth: Annotated[
        float, Field(ge=0, description="Refit when arrivals add this share of ratings or users.")
    ] = 0.2
    refit_drift: Annotated[
        float, Field(ge=0, description="Refit when arrivals move the items' map by this much.")
    ] = 0.05


@dataclass(frozen=True)
class InboxFile:
    """A file's path, size and ctime. A rewritten or re-added file compares unequal."""

    path: Path
    size: int
    ctime_ns: int

    @classmethod
    def from_path(cls, path: Path) -> InboxFile | None:
        try:
            stat = path.stat()
        except OSError:
            return None
        # Copy tools preserve mtime, but cannot set ctime.
        return cls(path, stat.st_size, stat.st_ctime_ns)

    @property
    def name(self) -> str:
        return replace_undecodable(self.path.name)

    @property
    def signature(self) -> str:
        return hash_json(f"{self.name} {self.size} {self.ctime_ns}")

    @property
    def age_seconds(self) -> float:
        return time.time() - self.ctime_ns / 1e9

    def is_unchanged(self) -> bool:
        return self == InboxFile.from_path(self.path)


def replace_undecodable(text: str) -> str:
    """Replace the bytes of a file name that are not valid UTF-8."""
    return os.fsencode(text).decode(errors="replace")


def get_inbox_directory(home: Home, dataset: str) -> Path:
    return home.path / "inbox" / to_directory_name(dataset)


def hash_file(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def get_reason_path(rejected_path: Path) -> Path:
    return rejected_path.with_name(rejected_path.name + REASON_SUFFIX)


def list_waiting_files(home: Home, dataset: str, include_root: bool) -> list[InboxFile]:
    """List the data set's unprocessed files, oldest first; `include_root` adds `inbox/` itself."""
    directory = get_inbox_directory(home, dataset)
    paths = _list_entries(directory)
    if include_root:
        paths += _list_entries(directory.parent)
    files = filter(None, (InboxFile.from_path(path) for path in paths if path.is_file()))
    return sorted(files, key=lambda file: (file.ctime_ns, file.path))


def list_processed_files(home: Home, dataset: str) -> list[Path]:
    directory = get_inbox_directory(home, dataset)
    paths = _list_entries(directory / DONE) + _list_entries(directory / REJECTED)
    return [path for path in paths if path.is_file() and not path.name.endswith(REASON_SUFFIX)]


def select_ready_files(files: list[InboxFile], settle_seconds: float) -> list[InboxFile]:
    """Keep the files unchanged for `settle_seconds` that no local process has open for writing."""
    settled_files = [file for file in files if file.age_seconds >= settle_seconds]
    if not settled_files:
        return []
    open_paths = {
        open_file.path
        for process in psutil.process_iter(["open_files"])
        for open_file in process.info["open_files"] or ()
        if getattr(open_file, "mode", "unknown") != "r"
    }
    return [file for file in settled_files if str(file.path.resolve()) not in open_paths]


def describe_misplaced_entries(home: Home, datasets: list[str]) -> list[str]:
    """Return a message for each inbox entry that no data set will read."""
    directories = [get_inbox_directory(home, dataset) for dataset in datasets]
    paths = [
        path
        for path in _list_entries(home.path / "inbox")
        if path not in directories and (path.is_dir() or len(directories) > 1)
    ]
    paths += [
        path
        for directory in directories
        for path in _list_entries(directory)
        if path.is_dir() and path.name not in (DONE, REJECTED)
    ]
    destinations = " or ".join(f"inbox/{directory.name}/" for directory in directories)
    names = (replace_undecodable(str(path.relative_to(home.path))) for path in paths)
    return [f"{name} is left alone: put ratings files in {destinations}." for name in names]


def _list_entries(directory: Path) -> list[Path]:
    return [path for path in sorted(directory.glob("*")) if not TEMPORARY_NAME.fullmatch(path.name)]
