"""What every op does around its own work: lock, check, and report to Dagster."""

import logging
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import dagster as dg

from tastemap._utils.option_names import use_option_style
from tastemap._utils.progress import install_handler
from tastemap.assets import inputs
from tastemap.assets.context.asset import Asset, Check
from tastemap.assets.context.study import Compute, Study
from tastemap.assets.materialization import Materializer, explain_missing_result
from tastemap.errors import TastemapError
from tastemap.pipelines.events import BACKFILL_TAG, Reporter
from tastemap.pipelines.graph import HomeGraph
from tastemap.pipelines.partitions import format_partition_key, parse_partition_keys
from tastemap.pipelines.resources import WarehouseResource
from tastemap.pipelines.runtime.erasure import lock_dataset
from tastemap.pipelines.runtime.instance import hold_run_lock
from tastemap.pipelines.status import Node, StatusDiff
from tastemap.ratings.submatrix import ALL
from tastemap.warehouse.config.settings import parse_method_names
from tastemap.warehouse.store.inputs import INPUT
from tastemap.warehouse.store.locks import get_lock
from tastemap.warehouse.store.manifest import Manifest, list_datasets

logger = logging.getLogger(__name__)

CANCELED_STATUSES = dg.DagsterRunStatus.CANCELING, dg.DagsterRunStatus.CANCELED
POLL_SECONDS = 1


class RunLogHandler(logging.Handler):
    def __init__(self, context: dg.OpExecutionContext) -> None:
        super().__init__()
        self.context = context

    def emit(self, record: logging.LogRecord) -> None:
        # The UI hides DEBUG records by default, and those mark the start of each stage.
        self.context.log.log(max(record.levelno, logging.INFO), self.format(record).strip())


@dataclass
class TerminableCompute:
    """Polls the run's status between tasks: Dagster cannot interrupt a run it did not launch."""

    compute: Compute
    context: dg.OpExecutionContext

    def map[D, T, R](
        self, work: Callable[[D, T], R], data: D, tasks: Sequence[T]
    ) -> Iterator[tuple[int, R]]:
        self.raise_if_terminated()
        next_poll_time = time.monotonic() + POLL_SECONDS
        for result in self.compute.map(work, data, tasks):
            yield result
            if time.monotonic() > next_poll_time:
                self.raise_if_terminated()
                next_poll_time = time.monotonic() + POLL_SECONDS

    def raise_if_terminated(self) -> None:
        run = self.context.instance.get_run_by_id(self.context.run_id)
        if run and run.status in CANCELED_STATUSES:
            raise dg.DagsterExecutionInterruptedError


@contextmanager
def start_execution(context: dg.OpExecutionContext, graph: HomeGraph) -> Iterator[Execution]:
    compute = getattr(context.resources, graph.add_prefix("compute"))
    scope = getattr(context.resources, graph.add_prefix("warehouse"))
    with ExitStack() as stack:
        if not graph.preloaded:
            stack.enter_context(use_option_style("setting"))
        try:
            stack.enter_context(hold_run_lock(graph.home, context.run_id))
            stack.enter_context(install_handler(RunLogHandler(context)))
            workers = stack.enter_context(compute.start_workers(graph.home))
            yield Execution(context, graph, scope, TerminableCompute(workers, context), stack)
        except TastemapError as error:
            raise dg.Failure(str(error), allow_retries=False) from None


@dataclass
class Execution:
    """One op's work. Results are reported at its end, from the store, so a failure adds none."""

    context: dg.OpExecutionContext
    graph: HomeGraph
    scope: WarehouseResource
    compute: TerminableCompute
    locks: ExitStack
    datasets: list[str] = field(default_factory=list)
    """The data sets to report on."""
    errors: dict[str, str] = field(default_factory=dict)
    requested: set[Node] = field(default_factory=set)
    materializers: list[Materializer] = field(default_factory=list)

    @contextmanager
    def process_dataset(self, dataset: str) -> Iterator[None]:
        """Lock `dataset` until the op ends. A TastemapError in the block fails only that data set.

        Lock data sets in sorted order, or two runs may deadlock.
        """
        self.locks.enter_context(lock_dataset(self.graph.home, dataset))
        initial_hash = Manifest(self.graph.home, dataset).published_hash
        try:
            yield
        except TastemapError as error:
            self.errors[dataset] = str(error)
            self.context.log.error(f"{dataset}: {error}")
            if Manifest(self.graph.home, dataset).published_hash == initial_hash:
                return
        self.datasets.append(dataset)

    def create_materializer(self, dataset: str, study: Study | None = None) -> Materializer:
        study = study or self.graph.preloaded.get(dataset) or self._load_study(dataset)
        study.compute = self.compute
        study.run_id = self.context.run_id
        study.accept_loss |= self.scope.accept_loss
        if self.scope.methods and not study.only_methods:
            study.only_methods = parse_method_names(self.scope.methods, study.settings.methods)
        for reason in study.plugins.missing.values():
            logger.warning("Not run: %s", reason)
        self.materializers.append(Materializer(study, self.compute.raise_if_terminated))
        return self.materializers[-1]

    def run_selection(self) -> None:
        """Run the selected assets and checks on the run's partitions, or else on all of them."""
        context = self.context
        keys = {self.graph.get_key(asset.name): asset for asset in self.graph.assets}
        assets = [asset for key, asset in keys.items() if key in context.selected_asset_keys]
        checked = {keys[check.asset_key] for check in context.selected_asset_check_keys}
        partitions = {name: [ALL] for name in replace(self.graph).studies}
        if context.has_partition_key:
            partitions = parse_partition_keys([context.partition_key])
        elif context.has_partition_key_range:
            partitions = parse_partition_keys(context.partition_keys)
        for dataset, genres in partitions.items():
            with self.process_dataset(dataset):
                materializer = self.create_materializer(dataset)
                self.requested.update(
                    Node.from_partition(asset, dataset, genre)
                    for asset in assets
                    for genre in genres
                )
                self._materialize_assets(materializer, assets, genres)
                unchecked = checked - {result.asset for result in materializer.check_results}
                materializer.run_checks(asset for asset in keys.values() if asset in unchecked)

    def generate_events(self) -> Iterator[Any]:
        """Yield what has changed and what the checks found, then fail if any data set has."""
        graph = replace(self.graph, preloaded={})
        reporter = Reporter(self.context, graph)
        if names := [name for name in self.datasets if name in graph.studies]:
            computed = self._list_computed(graph)
            with get_lock(graph.home, "status"):
                required = self._list_required(graph, computed)
                diff = StatusDiff(graph, self.context.instance, names, computed, required)
                yield from reporter.report_results(diff, self.requested & computed)
        failures: dict[tuple[Asset, Check], dict[str, list[str]]] = {}
        for materializer in self.materializers:
            for asset, check, messages in materializer.check_results:
                failures.setdefault((asset, check), {}).update(
                    (format_partition_key(materializer.study.name, partition), messages[partition])
                    for partition in messages
                )
        for (asset, check), messages in failures.items():
            yield reporter.report_check(asset, check, messages)
        if len({*self.errors, *self.datasets}) > 1:
            self.errors = {name: f"{name}: {error}" for name, error in self.errors.items()}
        if self.errors:
            raise TastemapError("\n".join(self.errors.values()))

    def _materialize_assets(
        self, materializer: Materializer, assets: list[Asset], genres: list[str]
    ) -> None:
        study = materializer.study
        study.manifest.load_staged()
        assets = [asset for asset in assets if asset is not inputs.ASSET]
        if not assets:
            return
        # Until its source is read, a data set's genres may have no partitions to select.
        is_unread = INPUT not in study.manifest.artifacts and genres == [ALL]
        has_partitions = self.context.has_partition_key or self.context.has_partition_key_range
        every_genre = self.scope.every_genre or is_unread or not has_partitions
        materializer.materialize(assets, [*genres, *self.scope.genres], every_genre)
        reasons = [
            explain_missing_result(study, asset, genre) for asset in assets for genre in genres
        ]
        message = " ".join(dict.fromkeys(filter(None, reasons)))
        if all(reasons) and has_partitions:
            raise TastemapError(message)
        if message and not self.graph.preloaded:
            logger.warning(message)

    def _load_study(self, dataset: str) -> Study:
        home = self.graph.home
        manifest = Manifest(home, dataset)
        manifest.load_staged()
        query = dg.AssetRecordsFilter(self.graph.get_key("warehouse"))
        if list_datasets(home):
            partition_keys = [format_partition_key(dataset)]
            query = dg.AssetRecordsFilter(self.graph.get_key("submatrices"), partition_keys)
        if (
            not manifest.artifacts
            and self.context.instance.fetch_materializations(query, 1).records
        ):
            raise TastemapError(
                f"Dagster has materialized {query.asset_key.to_user_string()}, but {home.path} has "
                f"no results of {dataset!r}. Every run must see the same home: mount it on a "
                "shared volume with file locks. If you deleted the results, wipe that asset."
            )
        return Study.load(home, dataset)

    def _list_computed(self, graph: HomeGraph) -> set[Node]:
        return {
            Node.from_partition(asset, materializer.study.name, partition)
            for materializer in self.materializers
            if materializer.study.name in self.datasets
            for asset in graph.assets
            for partition in materializer.materialized.get(asset.name, ())
        }

    def _list_required(self, graph: HomeGraph, computed: set[Node]) -> Collection[Node]:
        """List the results that need an event even if they were reused."""
        # A backfill or a failed run marks its results that have no event as failed.
        if self.errors:
            return self.requested & computed
        if self.context.has_tag(BACKFILL_TAG):
            return self.requested
        if Node("warehouse") not in computed & self.requested:
            return ()
        # Downstream assets and the freshness policy must see a rerun that changes nothing.
        return computed & {Node(asset.name) for asset in graph.assets if asset.group != "input"}
