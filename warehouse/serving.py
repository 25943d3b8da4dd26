"""Loading a stored model for serving, with the current rules and the current items table."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from itertools import product
from pathlib import Path
from typing import NamedTuple

from tastemap._utils.options import Options
from tastemap.errors import TastemapError
from tastemap.inference.item_lookup import ItemLookup, to_list
from tastemap.inference.model import Model
from tastemap.inference.new_items import set_space_loader
from tastemap.inference.precomputed import Precomputed
from tastemap.inference.rules import Rules
from tastemap.persistence import archive
from tastemap.persistence.npz import MappedFile
from tastemap.plugins.registry import register_method
from tastemap.ratings.catalogue import Catalogue
from tastemap.ratings.fees import remove_ignored_items
from tastemap.ratings.ids import to_id
from tastemap.ratings.io.options import ReadOptions
from tastemap.ratings.submatrix import ALL
from tastemap.ratings.table import Ratings
from tastemap.warehouse.baseline import Baseline
from tastemap.warehouse.config.recording import RecordingSettings
from tastemap.warehouse.config.rules import RuleSettings
from tastemap.warehouse.config.settings import HomeSettings, Source
from tastemap.warehouse.erasure.users import ErasedUsers
from tastemap.warehouse.errors import warn
from tastemap.warehouse.events.state import RecordingState
from tastemap.warehouse.home import Home, to_directory_name
from tastemap.warehouse.models import LISTS_FILE, SPACE_FILE, load_model
from tastemap.warehouse.partitions import open_other_partitions
from tastemap.warehouse.store.artifacts import Artifact, Slot, Step, hash_json
from tastemap.warehouse.store.blocked import format_accept_hint
from tastemap.warehouse.store.files import MANIFEST_FILE
from tastemap.warehouse.store.inputs import SOURCE, SourceState, get_source_settings
from tastemap.warehouse.store.manifest import Manifest

LISTS_VERSION = 4
"""Stored lists of another version follow other rules for titles and reasons, and are not used."""


class StoredLists(NamedTuple):
    method: str
    catalogue: str = ""
    """The hash of the titles and genres that the lists were computed with."""
    basis: str = ""
    """The hash of all that the lists depend on, except the inbox's files."""
    files: Sequence[int] = ()
    renewed_files: Sequence[int] = ()
    """The inbox files that the model had, and those that it had when every list was last made."""
    training_users: int = 0


class ItemsFile(NamedTuple):
    """An items table that has changed since the last run."""

    hash: str
    catalogue: Catalogue


@dataclass(frozen=True)
class ServedModel:
    dataset: str
    model: Model
    version: str
    trained_at: datetime
    source: str
    """The key of the source's artifact."""
    items_file: ItemsFile | None
    problem: str | None
    """What is wrong with the items file or the rules, if anything."""
    recording: RecordingState
    arms: dict[str, ServedModel] = field(default_factory=dict)
    """The model of each arm of `recording.experiment`, once a server has loaded them all."""

    def assign_arm(self, user_id: str) -> str | None:
        """Return the user's key in `arms`. An anonymous request is in no experiment."""
        experiment = self.recording.experiment
        return experiment.assign_arm(user_id) if experiment and self.arms and user_id else None


def open_model(
    dataset: str | None = None,
    method: object = None,
    home: str | os.PathLike[str] | None = None,
) -> Model:
    """Load a study's stored model, under the data set's current rules and items file.

    Args:
        dataset: The data set's name. It is needed only if the home has several.
        method: A method as it was values to `study`. By default, the served method.
        home: The results directory. By default TASTEMAP_HOME, else ./tastemap-results.

    Returns:
        The `Model`, fitted on all ratings.

    Raises:
        TastemapError: If the home has no such data set, or no model of `method`, or if a
            `where` rule needs an items file that is missing or unreadable.

    Examples:
        >>> import tastemap
        >>> result = tastemap.study("demo:2k", "bias", folds=1, genres="none", progress=False)
        >>> model = tastemap.open_model(result.name)
        >>> len(model.recommend(n=3))
        3
    """
    served = open_served(
        Home.resolve(home), dataset, None if method is None else register_method(method)
    )
    if served.problem:
        warn(served.problem)
    erased_users = ErasedUsers.load(Home.resolve(home), served.dataset)
    return replace(served.model, find_erased=erased_users.find_in)


def open_served(
    home: Home, dataset: str | None, method: str | None, previous: ServedModel | None = None
) -> ServedModel:
    """If the items file is missing or unreadable, the items table of `previous` is used."""
    manifest = Manifest.resolve(home, dataset)
    try:
        return _load_served(home, manifest, method, previous)
    except TastemapError:
        # A run may have deleted the artifacts since the manifest was read.
        if Manifest(home, manifest.dataset).artifacts == manifest.artifacts:
            raise
        return open_served(home, manifest.dataset, method, previous)


def list_home_files(home: Home, dataset: str) -> list[Path]:
    """Return the files in the home that determine what is served."""
    return [
        home.store / to_directory_name(dataset) / MANIFEST_FILE,
        home.settings,
        home.erased_users,
    ]


def list_input_files(home: Home, dataset: str) -> list[Path]:
    """Return the paths of the items table and of `only`, as far as the settings are readable."""
    files = []
    with suppress(TastemapError):
        manifest = Manifest(home, dataset)
        source = _get_source(home, manifest)
        # The source directory too, since an items file may be added to it or removed.
        files += [Path(source.items or source.source), source.find_items_path()]
        files.append(_get_live_settings(home, manifest, RuleSettings).get_only_path(home))
    return [file for file in files if file]


def load_model_with_rules(manifest: Manifest, method: str, rules: Rules, ratings: Ratings) -> Model:
    """Load the model for a run, whose `ratings` already have the current items table."""
    model = replace(load_model(manifest, method, ratings), rules=rules)
    if lists := _find_lists(
        manifest, manifest.artifacts[Slot(Step.EMBEDDINGS, ALL, method)], model
    ):
        use_stored_space(model, lists)
    return model


def use_stored_space(model: Model, lists: Artifact) -> None:
    """Reuse the content map that `lists` were made with. The model must have the same items."""
    if SPACE_FILE in lists.record.sizes:
        file = MappedFile(lists.directory / SPACE_FILE)
        set_space_loader(model.method, lambda: archive.load(file, object))


def hash_descriptions(catalogue: Catalogue) -> str:
    """Hash the parts of `catalogue` that a score or a reason can depend on."""
    names = catalogue.text_columns + catalogue.attribute_columns
    content = [catalogue.titles, catalogue.genres, [catalogue.columns[name] for name in names]]
    return hash_json([LISTS_VERSION, catalogue.list_ids(), *content, catalogue.embeddings])


def check_rules(manifest: Manifest, rules: Rules, items: ItemLookup) -> list[str]:
    """Return the names in `exclude` that match no item, but were in the published version's rule.

    Such an item may have left the catalogue, which must not stop an unattended run.

    Raises:
        TastemapError: If any other name in `exclude` matches no item.
    """
    _, unknown_names = items.match_names(rules.exclude)
    published_names = set(map(to_id, to_list(manifest.version.settings.get("exclude"))))
    if new_names := [name for name in unknown_names if name not in published_names]:
        error = items.make_unknown_error(new_names[0])
        raise TastemapError(f"The rule `exclude` of {manifest.dataset!r} names no item. {error}")
    return unknown_names


def _load_served(
    home: Home, manifest: Manifest, method: str | None, previous: ServedModel | None
) -> ServedModel:
    model = load_model(manifest, method)
    fit = manifest.artifacts[Slot(Step.EMBEDDINGS, ALL, model.name)]
    source = manifest.artifacts[SOURCE]
    settings = _get_live_settings(home, manifest, RuleSettings)
    rules = settings.build_rules(home)
    items = previous_items = (
        previous.items_file if previous and previous.source == source.key else None
    )
    problems = []
    try:
        items = _read_changed_items(home, manifest, model.ratings)
    except TastemapError as error:
        # The last run's copy may list as in stock what has sold out since. A running server has
        # seen every later version of the file, and a home without its source has no other copy.
        if rules.where and not previous and _has_source(home, manifest):
            raise TastemapError(
                f"The items file cannot be read, and the rule `where` needs it. {error}"
            ) from None
        if rules.where or _has_source(home, manifest):
            problems.append(f"The items file cannot be read, so an earlier one is used. {error}")
    # A rule that passes is applied even if the items file does not, so the items fall back first.
    baseline = Baseline.load(manifest, settings)
    rule_options = [rules, (previous and previous.model.rules) or baseline.rules, baseline.rules]
    options = product(rule_options, [items, previous_items, None])
    rules, items, failures = _select_option(baseline, model.ratings, options)
    if failures:
        problems.append(
            f"The items file or the rules lose too much, so earlier ones are used: "
            f"{'; '.join(failures)}. {format_accept_hint(manifest.dataset)}"
        )
    if items:
        catalogue = _merge_catalogue(model.ratings, items.catalogue)
        model = replace(model, method=model.method.with_catalogue(catalogue))

    lists = _find_lists(manifest, fit, model)
    if lists:
        use_stored_space(model, lists)
    lists_file = MappedFile(lists.get_path(LISTS_FILE)) if lists else None
    model = replace(
        model,
        rules=rules,
        precomputed=archive.load(lists_file, Precomputed) if lists_file else None,
        other_partitions=open_other_partitions(manifest, model, lists),
    )
    try:
        check_rules(manifest, rules, model.recommender.items)
    except TastemapError as error:
        problems.append(str(error))
    return ServedModel(
        manifest.dataset,
        model,
        hash_json([fit.key, source.key, items and items.hash, repr(rules)])[:12],
        datetime.fromisoformat(fit.record.created_at).replace(tzinfo=UTC),
        source.key,
        items,
        " ".join(problems) or None,
        RecordingState.load(
            manifest, fit, model.ratings, _get_live_settings(home, manifest, RecordingSettings)
        ),
    )


def _select_option(
    baseline: Baseline, ratings: Ratings, options: Iterable[tuple[Rules, ItemsFile | None]]
) -> tuple[Rules, ItemsFile | None, list[str]]:
    """Return the first of `options` that passes the gate, and why the very first does not."""
    first_failures: list[str] = []
    for rules, items in options:
        if items is None and rules == baseline.rules:
            break
        catalogue = _merge_catalogue(ratings, items.catalogue) if items else ratings.catalogue
        try:
            failures = baseline.find_failures(ratings, ratings.with_catalogue(catalogue), rules)
        except TastemapError:
            if first_failures:  # a rule names a column that only another items file has
                continue
            raise
        if not failures:
            break
        first_failures = first_failures or failures
    return rules, items, first_failures


def _get_source(home: Home, manifest: Manifest) -> Source:
    return Source.parse(get_source_settings(manifest), manifest.dataset).resolve_paths(home)


def _has_source(home: Home, manifest: Manifest) -> bool:
    """Return False if the home has moved away from the directory of its items file."""
    source = _get_source(home, manifest)
    return (Path(source.items).parent if source.items else Path(source.source)).exists()


def _read_changed_items(home: Home, manifest: Manifest, ratings: Ratings) -> ItemsFile | None:
    """Return None if there is no items file, or it is the one that the last run read."""
    source = _get_source(home, manifest)
    items_hash = source.compute_items_hash()
    if items_hash == manifest.artifacts[SOURCE].get_state(SourceState).items_hash:
        return None
    if items_hash is None:
        raise TastemapError(
            f"{source.items} is missing." if source.items else f"{source.source} has none any more."
        )
    from tastemap.ratings.io.reading import read_catalogue

    catalogue = read_catalogue(
        source.source, source.items, source.extract_base(ReadOptions), ratings.items
    )
    return None if catalogue is None else ItemsFile(items_hash, catalogue)


def _merge_catalogue(ratings: Ratings, table: Catalogue) -> Catalogue:
    """Return `table`, keeping the titles and genres of rated items that it no longer lists."""
    old = ratings.catalogue
    removed = {id_ for cells in old.columns.values() for id_ in cells if id_ not in ratings.items}
    titles = {id_: title for id_, title in old.titles.items() if id_ not in removed}
    genres = {id_: genres for id_, genres in old.genres.items() if id_ not in removed}
    catalogue = replace(table, titles=titles | table.titles, genres=genres | table.genres)
    return remove_ignored_items(ratings.with_catalogue(catalogue), known=ratings)[0].catalogue


def _get_live_settings[T: Options](home: Home, manifest: Manifest, settings_class: type[T]) -> T:
    """Read tastemap.toml or, if the data set is not in it, the last run's settings."""
    table = HomeSettings.from_home(home).datasets.get(manifest.dataset)
    if table is None:
        table = manifest.version.settings
    values = {name: table[name] for name in settings_class.model_fields if name in table}
    return settings_class.parse(values, f"tastemap.toml, data set {manifest.dataset!r}")


def _find_lists(manifest: Manifest, fit: Artifact, model: Model) -> Artifact | None:
    for lists in manifest.get_artifacts(Step.RECOMMENDATIONS):
        fit_keys = {fit.key, *(other.key for other in manifest.get_artifacts(Step.EXTENDED_FIT))}
        is_from_fit = LISTS_FILE in lists.record.sizes and set(lists.record.uses) == fit_keys
        if is_from_fit and lists.get_state(StoredLists).catalogue == hash_descriptions(
            model.ratings.catalogue
        ):
            return lists
    return None
