"""File names in a data set's directory, and deletion that is safe against a kill."""

import shutil
from pathlib import Path
from uuid import uuid4

from tastemap._utils.files import TEMP_PREFIX

MANIFEST_FILE = "manifest.json"
STAGED_FILE = "staged.json"


def remove_path(path: Path) -> None:
    """Delete `path`. A directory is renamed first, so a kill leaves no part under its name."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
    elif path.name.startswith(TEMP_PREFIX):
        shutil.rmtree(path, ignore_errors=True)
    else:
        remove_path(path.rename(path.with_name(TEMP_PREFIX + uuid4().hex)))


def remove_temporary_paths(directory: Path) -> None:
    """Delete the temporary files in `directory`. Requires the lock under which they are written."""
    for path in directory.glob(f"{TEMP_PREFIX}*"):
        remove_path(path)
