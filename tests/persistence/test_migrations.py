"""Attribute renames. `tests/warehouse/test_frozen.py` checks the frozen models' predictions."""

import tarfile
from collections import defaultdict
from functools import cache
from pathlib import Path

import pytest

import tastemap
from tastemap.inference.model import Model
from tastemap.methods.base import get_state
from tastemap.methods.baselines.means import Bias
from tastemap.persistence import archive
from tastemap.persistence.migrations import RENAMED_ATTRIBUTES, rename_attributes
from tastemap.persistence.tags import CLASSES, get_class, has_tag

FROZEN_DIRECTORY = Path(__file__).parents[1] / "warehouse" / "frozen"
FROZEN_ARCHIVES = ["format-1", "format-1-updated-models", "format-2", "format-3"]


@cache
def read_frozen_models(archive_name):
    with tarfile.open(FROZEN_DIRECTORY / f"{archive_name}.tar.xz") as tar:
        members = [member for member in tar if member.name.startswith("./models/")]
        models = {Path(member.name).stem: tar.extractfile(member).read() for member in members}
    # A fresh fit would compile umap-learn, for over a minute. test_frozen.py opens that model.
    return {name: content for name, content in models.items() if name != "umap"}


def collect_attribute_names(value, names_by_class):
    """Add the attribute names of every tagged object that is reachable from `value`."""
    if has_tag(type(value)):
        value_class = type(value)
        value = get_state(value)
        names_by_class[value_class] |= value.keys()
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for child in value:
            collect_attribute_names(child, names_by_class)


def has_default(cls, name):
    return isinstance(getattr(cls, name, ...), int | float | str | tuple | None)


@pytest.fixture(scope="module")
def current_attributes():
    """Attribute names by class, from a fresh fit with each frozen model's data and settings."""
    names_by_class = defaultdict(set)
    for archive_name in ("format-1-updated-models", FROZEN_ARCHIVES[-1]):
        for content in read_frozen_models(archive_name).values():
            model = archive.load(content, Model)
            fresh_model = tastemap.fit(model.name, model.ratings, **model.settings)
            collect_attribute_names(fresh_model, names_by_class)
    return names_by_class


@pytest.mark.slow
@pytest.mark.parametrize("archive_name", FROZEN_ARCHIVES)
def test_frozen_models_have_no_attribute_that_a_fresh_fit_lacks(archive_name, current_attributes):
    loaded_attributes = defaultdict(set)
    for content in read_frozen_models(archive_name).values():
        collect_attribute_names(archive.load(content, Model), loaded_attributes)
    stale = [
        f"{cls.__name__}.{name}"
        for cls, names in loaded_attributes.items()
        for name in sorted(names - current_attributes[cls])
        if not has_default(cls, name)
    ]
    assert not stale, "Add these to RENAMED_ATTRIBUTES."


@pytest.mark.slow
@pytest.mark.parametrize("archive_name", FROZEN_ARCHIVES)
def test_frozen_models_have_every_attribute_without_a_default(archive_name, current_attributes):
    loaded_attributes = defaultdict(set)
    for content in read_frozen_models(archive_name).values():
        collect_attribute_names(archive.load(content, Model), loaded_attributes)
    missing = [
        f"{cls.__name__}.{name}"
        for cls, names in loaded_attributes.items()
        for name in sorted(current_attributes[cls] - names)
        if not has_default(cls, name)
    ]
    assert not missing


def test_every_rename_refers_to_a_tag():
    assert RENAMED_ATTRIBUTES.keys() <= CLASSES.keys()


@pytest.mark.parametrize("tag", CLASSES)
def test_every_tag_resolves_to_the_module_that_defines_its_class(tag):
    assert has_tag(get_class(tag))


@pytest.mark.parametrize(("format_version", "expected"), [(1, "new"), (2, "new"), (3, "old")])
def test_base_class_renames_apply_to_subclasses_before_format_3(
    format_version, expected, monkeypatch
):
    monkeypatch.setitem(RENAMED_ATTRIBUTES, "base/method", {"old": "new"})
    assert rename_attributes(Bias, {"old": 1}, format_version) == {expected: 1}
