"""Turning the options of `tastemap run`, `tastemap.study` or the Launchpad into settings."""

import os
from collections.abc import Iterable, Mapping
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np

from tastemap._utils.option_names import format_option
from tastemap.assets.context.study import Study, StudyRequest
from tastemap.assets.events import discard_imported_events
from tastemap.assets.gate import check_input_losses
from tastemap.assets.metrics import ensure_folds
from tastemap.assets.source import ingest_source
from tastemap.errors import TastemapError, make_unknown_name_error
from tastemap.inference.item_lookup import ItemLookup, format_id_list
from tastemap.plugins.references import get_method_name, is_reference, split_method_list
from tastemap.plugins.registry import register_method
from tastemap.plugins.transformers import is_transformer
from tastemap.ratings.io.sources.locations import (
    compute_fingerprint,
    derive_dataset_name,
    is_builtin_source,
    is_demo,
)
from tastemap.ratings.io.sources.urls import (
    find_secrets,
    format_location,
    is_url,
    parse_url,
    redact_url,
    resolve_sqlite_path,
)
from tastemap.ratings.selection import resolve_genres, split_genres
from tastemap.warehouse.config.settings import (
    DEFAULT_METHOD_SET,
    PATH_SETTINGS,
    DatasetSettings,
    HomeSettings,
    parse_method_names,
)
from tastemap.warehouse.errors import warn
from tastemap.warehouse.home import Home
from tastemap.warehouse.inbox.backup import back_up_inbox
from tastemap.warehouse.serving import check_rules
from tastemap.warehouse.store.inputs import get_data_inputs, get_input_state, get_source_settings
from tastemap.warehouse.store.manifest import Manifest, list_datasets


def resolve_dataset_name(home: Home, name: str | None, source: str | None) -> str:
    """Without `name` and `source`, return the home's only data set, or `demo` if it has none."""
    if name is None and source is None:
        names = sorted({*HomeSettings.from_home(home).names, *list_datasets(home)}) or ["demo"]
        if len(names) > 1:
            raise TastemapError(
                f"Choose a data set with {format_option('name')}: {', '.join(names)}."
            )
        name = names[0]
    name = derive_dataset_name(source or "") if name is None else name
    if not name.strip() or not name.isprintable() or len(name) > 200:
        raise TastemapError(
            f"{name!r} cannot name a data set: give up to 200 printable characters."
        )
    return name


def register_dataset(
    home: Home,
    name: str,
    options: Mapping[str, Any],
    replace: bool = False,
    accept_loss: bool = False,
) -> StudyRequest:
    """Merge `options` into the stored settings, and read the source. No result is changed.

    `methods` and `genres` choose what this run computes, and the stored lists only grow by them.
    The caller holds the data set's lock.
    """
    options = ({"methods": "all"} if options.get("full") else {}) | dict(options)
    options |= {
        key: _to_stored_location(home, options[key]) for key in PATH_SETTINGS if options.get(key)
    }
    stored = {} if replace else _load_stored_settings(home, name, options)
    if "source" not in stored | options:
        options["source"] = _get_implied_source(home, name)
    stored_methods = parse_method_names(stored.get("methods", DEFAULT_METHOD_SET)) if stored else ()
    methods = parse_method_names(options["methods"], stored_methods) if "methods" in options else ()
    if methods:
        options["methods"] = list(parse_method_names([*stored_methods, *methods]))
    requested_genres = options.pop("genres", None)
    table = stored | options

    settings = DatasetSettings.parse(table, f"Data set {name!r}")
    study = Study(home, name, settings, only_methods=methods, accept_loss=accept_loss)
    if replace:
        study.manifest.clear()
    study.manifest.load_staged()
    ingest_source(study)
    rules = settings.build_rules(home)
    items = ItemLookup(study.ratings, study.ratings.items)
    rules.filter_items(items)  # rejects an invalid rule before any fit
    if missing_names := check_rules(study.manifest, rules, items):
        warn(f"The rule `exclude` names items that do not exist: {format_id_list(missing_names)}.")

    sizes = get_input_state(study.manifest).genres
    stored_genres = (
        resolve_genres(sizes, study.settings.genres) if stored or requested_genres is None else []
    )
    genres = stored_genres
    if requested_genres is not None:
        selection = (
            list(map(str, requested_genres))
            if isinstance(requested_genres, list)
            else split_genres(str(requested_genres), sizes)
        )
        genres = resolve_genres(sizes, selection)
        if not stored or set(genres) > set(stored_genres):
            table["genres"] = selection if isinstance(selection, str) else genres
        elif not set(genres) <= set(stored_genres):
            table["genres"] = sorted({*genres, *stored_genres})
        study.configured = DatasetSettings.parse(table, f"Data set {name!r}")
    try:
        ensure_folds(study)
    except TastemapError:
        check_input_losses(study)  # a truncated source is the likelier cause
        raise
    study.folds.clear_cache()
    if replace and (note := back_up_inbox(Manifest(home, name))):
        warn(note)
    if replace:
        discard_imported_events(study)
    study.new_settings = table
    return StudyRequest(study, genres)


def _get_implied_source(home: Home, name: str) -> str:
    """Only the name `demo` implies a source."""
    names = HomeSettings.from_home(home).names
    stored_source = get_source_settings(Manifest(home, name)).get("source", "demo")
    if name == "demo" and is_demo(stored_source):
        return "demo"
    if name in names:
        raise TastemapError(
            f"{format_option('replace')} discards the settings of {name!r}, so give its source too."
        )
    raise TastemapError(
        f"{make_unknown_name_error('data set', name, names)} To add it, give its source too."
    )


def _load_stored_settings(home: Home, name: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the stored settings of `name`, without those that conflict with `options`."""
    stored = dict(HomeSettings.from_home(home).datasets.get(name, {}))
    # The results still know their source if tastemap.toml was deleted.
    source = stored.get("source") or get_source_settings(Manifest(home, name)).get("source")
    is_new_source = source and options.get("source", source) != source
    if is_new_source and not _has_same_content(home, name, stored | dict(options)):
        raise TastemapError(
            f"{name!r} already names the ratings in {format_location(source)}. Give "
            f"{format_option('name')} another value, or give {format_option('replace')} to discard "
            "that data set's results."
        )
    overridden_keys = ["test"] if {"split", "folds"} & set(options) else []
    if "test" in options:
        overridden_keys = ["split"]
    return {key: value for key, value in stored.items() if key not in overridden_keys}


def _has_same_content(home: Home, name: str, table: Mapping[str, Any]) -> bool:
    """Return whether the source has only moved."""
    origin = get_data_inputs(Manifest(home, name)).get("origin")
    source = DatasetSettings.parse(table, name).resolve_paths(home)
    return bool(
        origin and origin["hashes"][0] == compute_fingerprint(source.source, source.items, source)
    )


def _to_stored_location(home: Home, path: str) -> str:
    """Return an absolute path, or a relative one inside the home, so that the home can move."""
    if is_builtin_source(path):
        return path
    if is_url(path):
        if variables := " and ".join(find_secrets(parse_url(path))):
            warn(f"The URL's credentials are not stored. For later runs, set {variables}.")
        return resolve_sqlite_path(redact_url(path), Path.cwd())
    absolute_path = Path(path).expanduser().absolute()
    absolute_path = absolute_path.parent.resolve() / absolute_path.name
    return (
        f"./{absolute_path.relative_to(home.path)}"
        if absolute_path.is_relative_to(home.path)
        else str(absolute_path)
    )


def register_methods(methods: Any) -> list[str]:
    """Register the user's classes, references and transformers, and return their entries."""
    if isinstance(methods, str) or is_transformer(methods) or not isinstance(methods, Iterable):
        methods = [methods]
    entries = []
    methods_by_name: dict[str, object] = {}
    for group in methods:
        for method in split_method_list(group) if isinstance(group, str) else [group]:
            entry = register_method(method)
            name = get_method_name(entry)
            if is_reference(entry) and methods_by_name.setdefault(name, method) != method:
                raise TastemapError(
                    f"Two methods are called {name}. Rename a class, write name=module:Class, or "
                    "give tastemap.from_transformer a name."
                )
            entries.append(entry)
    return entries


def to_toml_value(key: str, value: Any) -> Any:
    if isinstance(value, Mapping):
        return {
            str(name): to_toml_value(key, element)
            for name, element in value.items()
            if element is not None
        }
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, os.PathLike):
        return str(Path(value).expanduser().absolute())
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, str | int | float):
        return value
    if isinstance(value, Iterable):
        return [to_toml_value(key, element) for element in value]
    raise TastemapError(f"{key} cannot be {value!r}: settings are text, numbers and lists of them.")
