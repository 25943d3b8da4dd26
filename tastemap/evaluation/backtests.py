"""Backtests: fit on the events up to a cut-off, and score the lists on the next events."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

from tastemap.errors import CannotFit
from tastemap.evaluation.metrics import DEFAULT_CUTOFF
from tastemap.evaluation.new_items import hash_item_content
from tastemap.evaluation.scoring import Evaluator, Scores
from tastemap.evaluation.segments import SEGMENTS, WindowData
from tastemap.evaluation.splits import SplitSettings
from tastemap.evaluation.tasks import Fit, Task, fit_task
from tastemap.evaluation.windows import RETURNING, BacktestSettings, Window, take_until
from tastemap.persistence import archive
from tastemap.ratings.submatrix import ALL
from tastemap.ratings.table import Ratings

BASELINES = "popular", "trending"
"""Included in every backtest, whichever methods were requested."""


@dataclass(frozen=True, eq=False)
class Backtest:
    """The data that is sent once to each worker, and split into windows on demand."""

    ratings: Ratings
    settings: BacktestSettings
    protocol: SplitSettings

    def __getstate__(self) -> dict[str, Any]:
        return {attribute.name: getattr(self, attribute.name) for attribute in fields(self)}

    def __len__(self) -> int:
        return len(self.ratings)

    @cached_property
    def evaluators(self) -> Callable[[Window], dict[str, Evaluator]]:
        """A window's evaluator for each segment. One window is cached, so sort tasks by window."""
        # A bound method would form a reference cycle that keeps the ratings in memory.
        return lru_cache(1)(partial(_build_evaluators, self.ratings, self.settings, self.protocol))

    def hash_window(self, window: Window) -> str:
        """Hash the data that the window's results depend on, which excludes later events."""
        past = take_until(self.ratings, window.end)
        inputs = past, self.ratings.liked_from, window.cutoff, window.end
        return archive.compute_hash(inputs) + hash_item_content(self.ratings.catalogue, past.items)


def _build_evaluators(
    ratings: Ratings, settings: BacktestSettings, protocol: SplitSettings, window: Window
) -> dict[str, Evaluator]:
    data = WindowData(ratings, window, settings.backtest_reveal, protocol.seed)
    folds = {name: segment.build_fold(data) for name, segment in SEGMENTS.items()}
    return {
        name: SEGMENTS[name].evaluator_class.from_fold(fold, protocol.seed)
        for name, fold in folds.items()
        if fold
    }


class WindowTask(NamedTuple):
    window: Window
    method: str
    settings: dict[str, Any]
    cutoffs: tuple[int, ...] = (DEFAULT_CUTOFF,)


@dataclass(frozen=True)
class WindowResult:
    scores: dict[str, Scores] = field(default_factory=dict)
    """The scores of each segment."""
    fit: Fit | None = None
    error: CannotFit | None = None


def evaluate_window(backtest: Backtest, task: WindowTask) -> WindowResult:
    evaluators = backtest.evaluators(task.window)
    spec = Task(ALL, task.method, task.settings, horizon=task.window.horizon)
    try:
        method, fit = fit_task(spec, evaluators[RETURNING].train, backtest.protocol)
    except CannotFit as error:
        return WindowResult(error=error.with_traceback(None))
    scores = {
        segment: evaluator.evaluate_method(method, ratings=False, cutoffs=task.cutoffs)
        for segment, evaluator in evaluators.items()
        if len(evaluator.test)
    }
    return WindowResult(scores, fit)
