"""The code version that is part of every cache key."""

import hashlib
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from tastemap.version import __version__

PACKAGES = "tastemap", "tastemap.assets", "tastemap.pipelines", "tastemap.warehouse"
"""In a checkout these are separate directories; in an installation the first contains the rest."""
SOURCE_SUFFIXES = ".py", ".sql", ".css", ".html", ".js"


@cache
def get_code_version() -> str:
    """Return the release and a hash of the package's source files, such as `0.3.0+1a2b3c4d`."""
    specs = (find_spec(package) for package in PACKAGES)
    directories = [Path(spec.origin).parent for spec in specs if spec and spec.origin]
    return f"{__version__}+{hash_source_files(directories)}"


def hash_source_files(directories: list[Path]) -> str:
    paths = {path for directory in directories for path in directory.rglob("[!.]*")}
    file_hashes = sorted(
        hashlib.sha256(path.read_bytes()).digest()
        for path in paths
        if path.suffix in SOURCE_SUFFIXES
    )
    return hashlib.sha256(b"".join(file_hashes)).hexdigest()[:8]
