"""The directory that holds all results. It stores no path of its own, so it can be moved."""

import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

from tastemap._utils.files import write_bytes
from tastemap.errors import TastemapError

FORMAT = 3


@dataclass(frozen=True)
class Home:
    path: Path

    @classmethod
    def resolve(cls, path: str | os.PathLike[str] | None = None) -> Home:
        """Return the home at `path`, TASTEMAP_HOME or ./tastemap-results, without creating it."""
        directory = path or os.environ.get("TASTEMAP_HOME") or "tastemap-results"
        home = cls(Path(directory).expanduser().resolve())
        if home.path.exists() and not home.path.is_dir():
            raise TastemapError(f"The home {home.path} is a file, not a directory.")
        home.check_format()
        return home

    def check_format(self) -> int:
        text = (
            self.format_file.read_bytes().strip() if self.format_file.exists() else b"%d" % FORMAT
        )
        if not text.isdigit():
            raise TastemapError(
                f"{self.format_file} is damaged: it should hold a number, such as 1."
            )
        if int(text) > FORMAT:
            raise TastemapError(
                f"{self.path} is in format {int(text)}, from a newer tastemap; this one reads "
                f"format {FORMAT}. Upgrade tastemap, or choose another --home."
            )
        return int(text)

    def create(self) -> Home:
        """Prepare the home for writing. From then on, releases of an older format refuse it."""
        stored_format = self.check_format()  # a newer release may have migrated it meanwhile
        self.locks.mkdir(parents=True, exist_ok=True)
        if stored_format < FORMAT or not self.format_file.exists():
            write_bytes(self.format_file, f"{FORMAT}\n".encode())
        return self

    @property
    def warehouse(self) -> Path:
        return self.path / "warehouse.duckdb"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def settings(self) -> Path:
        return self.path / "tastemap.toml"

    @property
    def dagster(self) -> Path:
        return self.path / "dagster"

    @property
    def store(self) -> Path:
        """The artifacts and manifests, in a directory for each data set."""
        return self.path / "store"

    @property
    def locks(self) -> Path:
        return self.store / ".locks"

    @property
    def snapshots(self) -> Path:
        """Warehouse files, while a writer has an earlier one open."""
        return self.store / ".snapshots"

    @property
    def kept(self) -> Path:
        """Old warehouse files and discarded inbox ratings that would otherwise be lost."""
        return self.path / "kept"

    def get_dataframe_directory(self, dataset: str) -> Path:
        """Return the directory with the copies of the DataFrames that `dataset` was given as."""
        return self.path / "dataframes" / to_directory_name(dataset)

    @property
    def events(self) -> Path:
        """The embedded event store of all data sets."""
        return self.path / "events.sqlite"

    @property
    def erased_users(self) -> Path:
        """Outside the store, so that the list outlives the results."""
        return self.path / "erased-users.json"

    @property
    def id_file(self) -> Path:
        """A random id, which tells this home's exports from those of another."""
        return self.path / "home-id"

    @property
    def format_file(self) -> Path:
        return self.path / "format-version"


def to_directory_name(name: str) -> str:
    """Return `name` if it is a portable directory name, and else a slug with a hash of `name`."""
    is_device = re.fullmatch(r"con|prn|aux|nul|(com|lpt)\d", name.lower())  # reserved on Windows
    if re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,59}", name) and not is_device:
        return name
    digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:10]
    slug = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:40]
    return f"{slug if slug and not is_device else 'set'}.{digest}"
