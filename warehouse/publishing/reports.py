"""The published reports as files: one for each data set, and the latest as report.html."""

import json
from collections.abc import Collection, Iterable
from pathlib import Path

from tastemap._utils.files import write_bytes
from tastemap.warehouse.home import Home, to_directory_name
from tastemap.warehouse.store.artifacts import Slot, Step
from tastemap.warehouse.store.manifest import Manifest

REPORT = Slot(Step.REPORT)
PAGE_FILE = "report.html"


def get_report_path(home: Home, dataset: str) -> Path:
    return home.path / "reports" / f"{to_directory_name(dataset)}.html"


def sync_reports(home: Home, manifests: Iterable[Manifest], latest: Collection[str] = ()) -> None:
    """Make the report files match `manifests`. Requires the publishing lock."""
    artifacts = {manifest.dataset: manifest.artifacts.get(REPORT) for manifest in manifests}
    pages = {
        name: artifact.directory / PAGE_FILE
        for name, artifact in artifacts.items()
        if artifact and artifact.is_complete
    }
    # The index lists the data sets with a report, latest first. No other file is ever deleted.
    index_path = home.store / "reports.json"
    old_names = json.loads(index_path.read_bytes()) if index_path.exists() else []
    names = [name for name in dict.fromkeys([*latest, *old_names, *pages]) if name in pages]
    for name in set(old_names) - set(names):
        get_report_path(home, name).unlink(missing_ok=True)
    if old_names and not names:
        home.report.unlink(missing_ok=True)
    if names != old_names:
        write_bytes(index_path, json.dumps(names).encode())
    for name in names:
        _copy_if_changed(pages[name], get_report_path(home, name))
    if names:
        _copy_if_changed(pages[names[0]], home.report)


def _copy_if_changed(source: Path, target: Path) -> None:
    content = source.read_bytes()
    if not target.exists() or target.read_bytes() != content:
        target.parent.mkdir(exist_ok=True)
        write_bytes(target, content)
