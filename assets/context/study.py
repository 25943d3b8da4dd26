"""The context of a run on one data set: its settings, its manifest, and cached computation."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Protocol
from uuid import uuid4

from tastemap._utils.options import Options
from tastemap._utils.progress import log_stage
from tastemap.assets.context.plugins import StudyPlugins
from tastemap.errors import CannotFit, CannotFitHere, TastemapError
from tastemap.evaluation.folds import Folds, try_task
from tastemap.evaluation.splits import SplitSettings, Splitter
from tastemap.methods.registry import METHODS, list_default_methods
from tastemap.persistence import archive
from tastemap.plugins.references import get_method_name
from tastemap.plugins.serialization import SerializedMethod
from tastemap.ratings.submatrix import Thresholds
from tastemap.ratings.table import Ratings
from tastemap.warehouse.config.recording import RecordingSettings
from tastemap.warehouse.config.rules import RuleSettings
from tastemap.warehouse.config.settings import (
    DEFAULT_METHOD_SET,
    DatasetSettings,
    ExportSettings,
    HomeSettings,
)
from tastemap.warehouse.config.sizes import (
    describe_reduced_defaults,
    get_reduced_defaults,
    get_reproduction_settings,
    is_too_slow,
)
from tastemap.warehouse.home import Home
from tastemap.warehouse.inbox.files import InboxSettings
from tastemap.warehouse.models import load_input_ratings
from tastemap.warehouse.store.artifacts import (
    Artifact,
    CacheKey,
    Draft,
    Provenance,
    Result,
    Slot,
    Step,
)
from tastemap.warehouse.store.inputs import (
    INPUT,
    TEST_FILE,
    InputState,
    get_data_inputs,
    get_input_state,
)
from tastemap.warehouse.store.manifest import Manifest

LIVE_SETTINGS = {
    *ExportSettings.model_fields,
    *InboxSettings.model_fields,
    *RecordingSettings.model_fields,
    *RuleSettings.model_fields,
    "keep_versions",
}
"""No fit depends on these, so an edit takes effect without a new study."""


class Compute(Protocol):
    def map[D, T, R](
        self, work: Callable[[D, T], R], data: D, tasks: Sequence[T]
    ) -> Iterator[tuple[int, R]]:
        """Yield the index and `work(data, task)` of each task, in order of completion.

        `data` is sent to each worker once, and `len(data)` is its rating count.
        """


class SerialCompute:
    def map[D, T, R](
        self, work: Callable[[D, T], R], data: D, tasks: Sequence[T]
    ) -> Iterator[tuple[int, R]]:
        return enumerate(work(data, task) for task in tasks)


@dataclass(eq=False)
class Study:
    home: Home
    name: str
    configured: DatasetSettings
    """The settings as the user gave them."""
    compute: Compute = field(default_factory=SerialCompute)
    run_id: str = field(default_factory=lambda: str(uuid4()))
    only_methods: tuple[str, ...] = ()
    new_settings: Mapping[str, Any] | None = None
    """The table that publishing writes to tastemap.toml. It is None in an unattended run."""
    accept_loss: bool = False
    """Whether the run publishes although a check of the gate fails."""

    def __post_init__(self) -> None:
        self.manifest = Manifest(self.home, self.name)
        self._cached_folds: tuple[str, Folds] | None = None

    @classmethod
    def load(cls, home: Home, name: str) -> Study:
        """Return the published results, with the settings that are now in tastemap.toml."""
        return cls(home, name, HomeSettings.from_home(home).get_dataset(name))

    @classmethod
    def load_published(cls, home: Home, name: str) -> Study:
        """Return the published results with their own settings, so that none is stale."""
        study = cls.load(home, name)
        study.use_settings(study.manifest.version.settings)
        return study

    def use_settings(self, settings: Mapping[str, Any]) -> None:
        """Replace the settings, except for `LIVE_SETTINGS`, by those of a version."""
        if settings:
            values = {name: value for name, value in settings.items() if name not in LIVE_SETTINGS}
            values |= self.configured.model_dump(include=LIVE_SETTINGS, exclude_unset=True)
            self.configured = DatasetSettings.parse(values, f"A version of {self.name!r}")
            vars(self).pop("plugins", None)

    @property
    def settings(self) -> DatasetSettings:
        """`configured`, with the defaults that suit the data set's size."""
        overrides = get_reduced_defaults(self.configured, self._input_state.total_ratings)
        return self.configured.model_copy(update=overrides) if overrides else self.configured

    @property
    def size_note(self) -> str:
        """A message about the defaults that the data set's size has changed, or ""."""
        state = self._input_state
        methods = list_default_methods(state.feedback, state.timed)
        return describe_reduced_defaults(self.configured, methods, state)

    @property
    def feedback(self) -> str:
        return self._input_state.feedback

    @property
    def _input_state(self) -> InputState:
        """A source that has not been read counts as empty."""
        return (
            get_input_state(self.manifest)
            if INPUT in self.manifest.artifacts
            else InputState("", None, {})
        )

    @cached_property
    def plugins(self) -> StudyPlugins:
        return StudyPlugins.from_settings(self.settings)

    @property
    def configured_methods(self) -> list[str]:
        return self._expand_methods({*self.settings.methods, self.settings.recommend_with})

    @property
    def all_methods(self) -> list[str]:
        """`configured_methods`, and any other that has been fitted."""
        fitted = {slot.method for slot in self.manifest.artifacts if slot.step == Step.EMBEDDINGS}
        return self._expand_methods({*self.configured_methods, *fitted})

    @property
    def methods(self) -> list[str]:
        """The methods that this run computes."""
        return self._expand_methods({*self.only_methods}) or self.all_methods

    @contextmanager
    def restrict_methods(self, methods: Iterable[str]) -> Iterator[None]:
        """Set `only_methods` within the block, unless `methods` is empty."""
        previous = self.only_methods
        self.only_methods = tuple(methods) or previous
        try:
            yield
        finally:
            self.only_methods = previous

    def _expand_methods(self, entries: set[str | None]) -> list[str]:
        """Until the source has been read, `default` expands to the defaults of both feedbacks."""
        names = {get_method_name(entry) for entry in entries if entry}
        if DEFAULT_METHOD_SET in entries and INPUT in self.manifest.artifacts:
            state = self._input_state
            defaults = list_default_methods(state.feedback, state.timed)
            names.update(name for name in defaults if not is_too_slow(name, state.users))
        elif DEFAULT_METHOD_SET in entries:
            names.update(list_default_methods("ratings"), list_default_methods("clicks"))
        return [name for name in (*METHODS, *self.plugins.references) if name in names]

    def is_retained(self, slot: Slot) -> bool:
        """Return whether `slot` holds a valid result of a plugin whose code is unavailable."""
        return slot.method in self.plugins.missing and slot in self.manifest.artifacts

    @property
    def folds(self) -> Folds:
        """The ratings under study, with the evaluation protocol."""
        artifact = self.manifest.artifacts[INPUT]
        if self._cached_folds is None or self._cached_folds[0] != artifact.key:
            test = (
                archive.load(artifact.directory / TEST_FILE, Ratings)
                if self._input_state.test
                else None
            )
            protocol = self.settings.extract_base(SplitSettings)
            splitter = Splitter(load_input_ratings(self.manifest), protocol, test)
            self._cached_folds = (
                artifact.key,
                Folds(splitter, self.settings.extract_base(Thresholds)),
            )
        return self._cached_folds[1]

    @property
    def ratings(self) -> Ratings:
        return self.folds.ratings

    @property
    def inputs(self) -> dict[str, Any]:
        """The values that results can depend on, by name. Settings at their default are omitted."""
        settings = self.settings
        inputs = settings.dump_non_defaults()
        inputs |= {f"method.{name}": values or None for name, values in settings.method.items()}
        return inputs | self.plugins.get_inputs(self.manifest) | get_data_inputs(self.manifest)

    def mark_stale(self) -> None:
        self.manifest.mark_stale(self.inputs)

    def build_cache_key(
        self, slot: Slot, *dependencies: str | type[Options], uses: Iterable[Artifact] = ()
    ) -> CacheKey:
        """Return the key of a result of `dependencies`, its method's settings, and `uses`.

        A dependency is the name of one of `inputs`, or a settings class for all of its fields.
        """
        names = [f"method.{slot.method}"] if slot.method else []
        for dependency in dependencies:
            names += [dependency] if isinstance(dependency, str) else dependency.model_fields
        names += [f"code.{name}" for name in self.plugins.references if f"method.{name}" in names]
        inputs = self.inputs
        upstream_keys = tuple(artifact.key for artifact in uses)
        return CacheKey(slot, {name: inputs.get(name) for name in names}, upstream_keys)

    def store_result(self, cache_key: CacheKey, result: Result) -> Artifact:
        provenance = Provenance(
            run_id=self.run_id,
            seed=self.settings.seed,
            settings=get_reproduction_settings(self.settings, self._input_state.total_ratings),
            input_hash=self._input_state.hash or None,
        )
        return self.manifest.put(cache_key, result, provenance)

    def store_skip(self, cache_key: CacheKey, reason: str, retry: bool = False) -> Artifact:
        """Record that a result cannot be computed. A skipped fit gets one row for all steps."""
        step = cache_key.slot.step
        fit = self.manifest.artifacts.get(cache_key.slot._replace(step=Step.EMBEDDINGS))
        is_listed = step != Step.EMBEDDINGS and fit is not None and bool(fit.skipped)
        rows = [] if is_listed else [{"step": step.value, "reason": reason}]
        result = Result({"skipped": rows}, skipped=reason, retry=retry or is_listed)
        return self.store_result(cache_key, result)

    def ensure_artifact(self, cache_key: CacheKey, build: Callable[[], Result]) -> Artifact:
        """Return the artifact of `cache_key`, and call `build` only if no run has stored it."""
        return self.manifest.reuse(cache_key) or self.store_result(cache_key, build())

    def ensure_drafted(self, cache_key: CacheKey, build: Callable[[Draft], Result]) -> Artifact:
        """As `ensure_artifact`, for content that `build` writes one partition at a time."""
        if artifact := self.manifest.reuse(cache_key):
            return artifact
        with self.create_draft(cache_key.slot) as draft:
            return self.store_result(cache_key, replace(build(draft), draft=draft))

    def create_draft(self, slot: Slot) -> AbstractContextManager[Draft]:
        return Draft.create(self.manifest.directory, self.name, slot)

    def ensure_artifacts[T, R](
        self,
        label: str,
        tasks: Mapping[CacheKey, Sequence[T]],
        work: Callable[[Any, T], R],
        finish: Callable[[CacheKey, list[R]], Result],
        order: Callable[[T], Any] | None = None,
        data: object = None,
    ) -> list[Artifact]:
        """Return the artifact of each cache key, and run the tasks of those that are not stored.

        Workers call `work(data, task)`, sorted by `order`; `data` is by default `folds`. Once a
        key's tasks are done, `finish` builds its result, or a `CannotFit` makes it a skip.
        """
        pending = {key: tasks[key] for key in tasks if not self.manifest.reuse(key)}
        references = self.plugins.references
        built_in = {key: pending[key] for key in pending if key.slot.method not in references}
        self._run_tasks(label, built_in, work, finish, order, data)
        # Plugins run last and one at a time, so that a crash in one spares the other methods.
        for method in references:
            batch = {key: pending[key] for key in pending if key.slot.method == method}
            if method in self.plugins.missing:
                for key in batch:
                    self.store_skip(key, self.plugins.missing[method], retry=True)
                continue
            plugin_work = partial(SerializedMethod(self.plugins.available[method]).run, work)
            plugin_label = label if label.endswith(f" {method}") else f"{label} {method}"
            try:
                self._run_tasks(plugin_label, batch, plugin_work, finish, order, data)
            except TastemapError as error:
                raise TastemapError(f"While {method} was running: {error}") from None
        return [self.manifest.artifacts[key.slot] for key in tasks]

    def _run_tasks[T, R](
        self,
        label: str,
        tasks: Mapping[CacheKey, Sequence[T]],
        work: Callable[[Any, T], R],
        finish: Callable[[CacheKey, list[R]], Result],
        order: Callable[[T], Any] | None,
        data: object,
    ) -> None:
        queue = [(key, index, task) for key in tasks for index, task in enumerate(tasks[key])]
        if not queue:
            return
        if order:
            queue.sort(key=lambda entry: order(entry[2]))
        results: dict[CacheKey, dict[int, Any]] = {key: {} for key in tasks}
        with log_stage(label, len(queue)) as stage:
            shared_data = self.folds if data is None else data
            queued_tasks = [task for _, _, task in queue]
            completed = self.compute.map(partial(try_task, work), shared_data, queued_tasks)
            for position, result in stage.track(completed):
                key, index, _ = queue[position]
                results[key][index] = result
                if len(results[key]) < len(tasks[key]):
                    continue
                parts = [part for _, part in sorted(results.pop(key).items())]
                if error := next((part for part in parts if isinstance(part, CannotFit)), None):
                    self.store_skip(key, str(error), retry=isinstance(error, CannotFitHere))
                else:
                    self.store_result(key, finish(key, parts))


@dataclass(frozen=True)
class StudyRequest:
    """A study with settings that were just given, and the genres that its run is to compute."""

    study: Study
    genres: list[str]
