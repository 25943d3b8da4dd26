"""tastemap.toml: the home's settings, and those of each data set."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from tastemap._utils.options import Options
from tastemap.errors import CannotFitHere, TastemapError, make_unknown_name_error, resolve_name
from tastemap.evaluation.metrics import ScoreSettings
from tastemap.evaluation.splits import SplitSettings
from tastemap.evaluation.studies.timeline import Waves
from tastemap.evaluation.studies.update_strategies import parse_strategy_names
from tastemap.evaluation.windows import BacktestSettings
from tastemap.methods.registry import METHODS
from tastemap.plugins.references import (
    get_method_name,
    is_reference,
    list_entry_points,
    split_method_list,
)
from tastemap.plugins.registry import get_plugin, list_plugins
from tastemap.ratings.io.options import ReadOptions
from tastemap.ratings.io.sources.locations import (
    compute_fingerprint,
    find_items_file,
    resolve_location,
)
from tastemap.ratings.io.sources.urls import is_url, reject_secrets
from tastemap.ratings.selection import GENRE_KEYWORDS
from tastemap.ratings.submatrix import Thresholds
from tastemap.warehouse.config import settings_file
from tastemap.warehouse.config.recording import RecordingSettings
from tastemap.warehouse.config.rules import RuleSettings
from tastemap.warehouse.config.settings_file import normalize_key, normalize_keys
from tastemap.warehouse.home import Home
from tastemap.warehouse.inbox.files import InboxSettings
from tastemap.warehouse.store.locks import get_publishing_lock

PATH_SETTINGS = "source", "items", "test", "align_with", "export_url"
DEFAULT_METHOD_SET = "default"
"""In `methods`, the default set for the data's kind of feedback."""


def parse_method_names(value: Any, declared: Iterable[str] = ()) -> Any:
    """Parse a list, `a,b`, `all` or `default` into built-in names followed by plugin references.

    A plugin may be given by name alone if it is installed, or if `declared` has its reference.
    """
    if not isinstance(value, str | list | tuple):
        return value
    entries = split_method_list(value if isinstance(value, str) else ",".join(map(str, value)))
    plugins = index_plugin_references(declared) | index_plugin_references(entries)
    groups = {"all": (*METHODS, *list_entry_points()), DEFAULT_METHOD_SET: (DEFAULT_METHOD_SET,)}
    names = [
        name for entry in entries for name in groups.get(entry.lower()) or [get_method_name(entry)]
    ]
    if not names:
        raise TastemapError("Name at least one method.")
    if set(names) - {DEFAULT_METHOD_SET, *METHODS, *plugins}:
        plugins = list_plugins() | plugins
    entry_by_name = {name: name for name in (DEFAULT_METHOD_SET, *METHODS)} | dict(
        sorted(plugins.items())
    )
    selected = {resolve_name("method", name, entry_by_name) for name in names}
    return tuple(entry for name, entry in entry_by_name.items() if name in selected)


def index_plugin_references(entries: Iterable[str]) -> dict[str, str]:
    """Return the plugin references in `entries` by name. The last one with a name wins."""
    return {get_method_name(entry): entry for entry in entries if is_reference(entry)}


def _resolve_method_name(name: str, info: ValidationInfo) -> str:
    return resolve_name(
        "method",
        get_method_name(name),
        [*METHODS, *index_plugin_references(info.data.get("methods", ()))],
    )


def _normalize_values(model: type[Options], values: Mapping[str, Any]) -> dict[str, Any]:
    """Match choices in any letter case, and reject `folds = true`, which pydantic reads as 1."""
    normalized = dict(values)
    for name in set(values) & set(model.model_fields):
        value = values[name]
        annotation = model.model_fields[name].annotation
        types = annotation, *get_args(annotation)
        literals = [type_ for type_ in types if get_origin(type_) is Literal]
        choices = {normalize_key(str(arg)): arg for type_ in literals for arg in get_args(type_)}
        if isinstance(value, bool) and bool not in types:
            if "yes" not in choices:
                raise TastemapError(f"{name} cannot be {str(value).lower()}.")
            normalized[name] = "yes" if value else "no"
        elif isinstance(value, str):
            normalized[name] = choices.get(normalize_key(value), value)
    return normalized


MethodNames = Annotated[tuple[str, ...], BeforeValidator(lambda value: parse_method_names(value))]


class Source(ReadOptions):
    source: str = Field(description="A path, a pattern, a database's URL, `demo` or a public set.")
    items: str | None = Field(None, description="A file of titles and genres.")
    test: str | None = Field(
        None, description="Your own test ratings; the source is then training."
    )
    sample_rows: int | None = Field(
        None,
        ge=1_000,
        description="Past this many rows, study a sample of the users; by default, by memory.",
    )

    def resolve_paths(self, home: Home) -> Self:
        """Return a copy with relative paths resolved against the home."""
        paths = {name: getattr(self, name, None) for name in PATH_SETTINGS}
        return self.model_copy(
            update={name: resolve_location(path, home.path) for name, path in paths.items() if path}
        )

    def find_items_path(self) -> Path | None:
        """Return the items table's own file, if it has one that exists on this machine."""
        with suppress(TastemapError, OSError):
            path = find_items_file(self.source, self.items, self)
            return path if path and path.exists() else None
        return None

    def compute_items_hash(self) -> str | None:
        path = self.find_items_path()
        return compute_fingerprint(path) if path else None


class ExportSettings(Options):
    export_url: str | None = Field(
        None, description="The database that gets each published version's lists."
    )
    export_prefix: str = Field(
        "", description='Goes before the exported tables\' names, as "tastemap_" or "SCHEMA." does.'
    )

    @field_validator("export_url")
    @classmethod
    def _validate_export_url(cls, url: str | None) -> str | None:
        if url and not is_url(url):
            raise TastemapError("export_url must be a database's URL, as in sqlite:///shop.db.")
        return url or None


class DatasetSettings(
    RecordingSettings,
    ExportSettings,
    RuleSettings,
    InboxSettings,
    Waves,
    Thresholds,
    ScoreSettings,
    BacktestSettings,
    SplitSettings,
    Source,
):
    """One data set's settings."""

    methods: MethodNames = Field((DEFAULT_METHOD_SET,), description="The methods to compare.")
    genres: Literal["largest", "all", "none"] | tuple[str, ...] = Field(
        "largest", description="The 20 `largest`, `all`, `none`, or a list of names."
    )
    full: bool = Field(False, description="Also run the sweeps, the arrivals and the alignment.")
    align_with: str | None = Field(
        None, description='The second system for `tastemap align`; "" splits the items in two.'
    )
    recommend_with: str | None = Field(
        None, description="The method that recommends; by default the study chooses."
    )
    top_n: int = Field(10, ge=1, description="Recommendations to store for each user.")
    keep_versions: int = Field(
        3,
        ge=1,
        description="How many versions are kept for `rollback`, the published one included.",
    )
    similar_for: int | None = Field(
        None, ge=1, description="How many items get rows in similar_items; by default up to 50,000."
    )
    arrival_methods: tuple[str, ...] | None = Field(
        None, description="The ways of absorbing new users to compare; by default, all that suit."
    )
    method: dict[str, dict[str, Any]] = Field({}, description="Settings by method.")

    @model_validator(mode="before")
    @classmethod
    def _validate_values(cls, values: dict[str, Any]) -> dict[str, Any]:
        for name in PATH_SETTINGS:
            path = values.get(name)
            reject_secrets(name, path)
            if isinstance(path, str) and re.search("[\0-\x1f]", path):
                raise TastemapError(f"{name} = {path!r}. {settings_file.BACKSLASH_HINT}")
        return _normalize_values(cls, values)

    @field_validator("genres", mode="before")
    @classmethod
    def _parse_genres(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        if (keyword := value.strip().lower()) in GENRE_KEYWORDS:
            return keyword
        return [name.strip() for name in value.split(",") if name.strip()]

    @field_validator("recommend_with")
    @classmethod
    def _resolve_recommend_with(cls, name: str | None, info: ValidationInfo) -> str | None:
        return name and _resolve_method_name(name, info)

    @field_validator("arrival_methods", mode="before")
    @classmethod
    def _parse_arrival_methods(cls, value: Any, info: ValidationInfo) -> Any:
        return parse_strategy_names(value, index_plugin_references(info.data.get("methods", ())))

    @field_validator("method")
    @classmethod
    def _validate_method_settings(
        cls, tables: dict[str, dict[str, Any]], info: ValidationInfo
    ) -> dict[str, dict[str, Any]]:
        validated = {}
        for key, values in tables.items():
            name = _resolve_method_name(key, info)
            label = f"[method.{key}]"
            if name in validated:
                raise TastemapError(f"{label} is there twice.")
            if name in METHODS:
                model = METHODS[name].load().Settings
                values = _normalize_values(model, normalize_keys(values, label))
                values = model.parse(values, label).model_dump(mode="json", include=set(values))
            else:  # Kept as written, so that they do not depend on whether the plugin is loaded.
                with suppress(CannotFitHere):
                    get_plugin(name).method_class.Settings.parse(values, label)
            validated[name] = values
        return validated


class HomeSettings(Options):
    """The top level of tastemap.toml."""

    scheduler: str = Field("", description="A Dask scheduler's address; by default, work here.")
    workers: int = Field(
        0, ge=0, description="Local worker processes; by default one for each core."
    )
    nightly: str = Field("0 2 * * *", description="When the nightly rerun starts: cron, in UTC.")
    wave_ticks: str = Field("* * * * *", description="When the `waves` schedule ticks: cron.")
    datasets: dict[str, Any] = Field({}, description="A table for each data set, by name.")

    @classmethod
    def from_home(cls, home: Home) -> HomeSettings:
        label = str(home.settings)
        values = normalize_keys(settings_file.read_document(home.settings).unwrap(), label)
        if misplaced := [key for key in values if key in DatasetSettings.model_fields]:
            raise TastemapError(
                f"{label}: {misplaced[0]} belongs to a data set, under [datasets.NAME]."
            )
        return cls.parse(values, label)

    @field_validator("datasets")
    @classmethod
    def _flatten_datasets(cls, value: dict[str, Any]) -> dict[str, Any]:
        tables: dict[str, Any] = {}
        flattened = settings_file.flatten_dataset_tables(value, DatasetSettings.model_fields)
        for key_path, table in flattened.items():
            name = ".".join(key_path)
            if name in tables:
                raise TastemapError(f"The data set {name!r} has two tables.")
            if not isinstance(table, dict):
                raise TastemapError(f"{name!r} must be a table, [datasets.NAME].")
            tables[name] = normalize_keys(table, f"Data set {name!r}")
            if misplaced := [key for key in tables[name] if key in cls.model_fields]:
                raise TastemapError(f"{misplaced[0]} belongs at the top, above every [table].")
        return tables

    def get_dataset(self, name: str) -> DatasetSettings:
        """Return a data set's settings. In a home with no data set, `demo` is implied."""
        if name not in (self.names or ["demo"]):
            raise make_unknown_name_error("data set", name, self.names)
        table = self.datasets.get(name, {"source": "demo"})
        return DatasetSettings.parse(table, f"tastemap.toml, data set {name!r}")

    @property
    def names(self) -> list[str]:
        return sorted(self.datasets)


def write_dataset(home: Home, name: str, table: Mapping[str, Any] | None) -> None:
    """Write a data set's table, or remove it if `table` is None. Comments are preserved."""
    with get_publishing_lock(home):
        document = settings_file.read_document(home.settings)
        settings_file.set_dataset(document, name, table, DatasetSettings.model_fields)
        settings_file.write_document(home.settings, document)
