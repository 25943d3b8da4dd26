"""The gate's false alarms, when public logs are replayed as weekly exports."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

import tastemap
from benchmarks.rows import Bench, format_row
from tastemap.errors import CannotFit
from tastemap.evaluation import losses
from tastemap.evaluation.backtests import Backtest, WindowTask, evaluate_window
from tastemap.evaluation.choice import choose_method
from tastemap.evaluation.losses import Loss, LossPolicy
from tastemap.evaluation.metrics import NDCG
from tastemap.evaluation.scoring import Evaluator
from tastemap.evaluation.splits import SplitSettings, Splitter
from tastemap.evaluation.statistics import PairedScores
from tastemap.evaluation.windows import DAY, RETURNING, BacktestSettings, plan_windows
from tastemap.inference.rules import Rules
from tastemap.plugins.fitting import fit_method
from tastemap.ratings.table import Ratings

WEEK = 7 * DAY
SOURCES = {
    "Online Retail": "online-retail/online_retail.csv.gz",
    "MovieTweetings": "movietweetings-100k",
}
EXPORT_WEEKS = {"growing": np.inf, "last 13 weeks": 13, "last 4 weeks": 4}
METHODS = "popular", "trending", "item_knn"
PROTOCOL = SplitSettings(folds=1)
STOCK_WEEKS = 2
"""The logs have no stock, so an item counts as in stock if it has an event this recent."""
TOP_N = 10


@dataclass(frozen=True)
class Version:
    ratings: Ratings
    rules: Rules
    folds: PairedScores
    backtest: PairedScores
    method: str


def measure_false_alarms(bench: Bench) -> Iterator[str]:
    for name, path in SOURCES.items():
        log = tastemap.read_ratings(bench.data / path)
        for export, weeks in EXPORT_WEEKS.items():
            yield _replay_log(f"{name}, {export}", log, weeks)


def _replay_log(label: str, log: Ratings, weeks: float) -> str:
    """Each week is compared with the one before, as if a blocked one had been accepted."""
    start, end = log.time_span
    cutoffs = np.arange(start + WEEK, end + WEEK, WEEK)
    rng = np.random.default_rng(0)
    policy = LossPolicy()
    published = None
    failures = []
    largest_losses = defaultdict(float)
    detected_faults = defaultdict(int)
    for week, cutoff in enumerate(cutoffs, 1):
        candidate = _build_version(log.take_after(cutoff - weeks * WEEK, cutoff), cutoff, published)
        if published:
            carried, uncarried = _compare_versions(published, candidate)
            if messages := policy.find_failures(carried + uncarried):
                failures.append(f"week {week}: {'; '.join(messages)}")
            for loss in carried + uncarried:
                name = loss.name.removesuffix(" of user and item")
                largest_losses[name] = max(largest_losses[name], policy.compute_total(loss))
            for fault, ratings in _inject_faults(candidate.ratings, rng).items():
                pair_losses, event_losses = losses.compare_sources(published.ratings, ratings)
                detected_faults[fault] += bool(policy.find_failures(pair_losses + event_losses))
            policy = LossPolicy(carried_losses={} if messages else policy.carry_losses(carried))
        published = candidate
    notes = [
        "largest losses: "
        + ", ".join(f"{name} {value:.0%}" for name, value in largest_losses.items() if value),
        "faults blocked: " + ", ".join(f"{name} {n}" for name, n in detected_faults.items()),
        *failures,
    ]
    result = f"{len(failures)} of {len(cutoffs) - 1} weeks blocked"
    return format_row(f"the gate on {label}", result, note=". ".join(notes))


def _build_version(ratings: Ratings, cutoff: float, published: Version | None) -> Version:
    ratings = ratings.resolve_scale()
    is_recent = ratings.time > cutoff - STOCK_WEEKS * WEEK
    rules = Rules(only=tuple(ratings.items.ids[np.unique(ratings.item[is_recent])]))
    folds, backtest = _score_folds(ratings), _score_backtest(ratings)
    choice = choose_method(METHODS, folds, backtest, published and published.method)
    return Version(ratings, rules, folds, backtest, choice.method)


def _compare_versions(old: Version, new: Version) -> tuple[list[Loss], list[Loss]]:
    """Return the losses that are carried to the next version, and the others."""
    pair_losses, event_losses = losses.compare_sources(old.ratings, new.ratings)
    carried = [
        *pair_losses,
        *event_losses,
        *losses.compare_item_tables(old.ratings, new.ratings),
        losses.compare_eligible_items(old.ratings, old.rules, new.ratings, new.rules, False),
    ]
    full_lists = (
        losses.estimate_full_lists(side.ratings, side.rules, TOP_N) for side in (old, new)
    )
    uncarried = [
        losses.compare_full_lists(*full_lists, TOP_N),
        *losses.compare_leads(old.folds, old.method, new.folds, old.method, "folds"),
        *losses.compare_leads(old.backtest, old.method, new.backtest, new.method, "backtest"),
    ]
    return carried, uncarried


def _inject_faults(ratings: Ratings, rng: np.random.Generator) -> dict[str, Ratings]:
    events = ratings.events
    item = rng.permutation(ratings.item[events.pair])
    columns = ratings.user[events.pair], item, ratings.value[events.pair], events.time
    return {
        "shuffled items": ratings.with_rows(ratings.users, ratings.items, *columns),
        "30% of rows lost": ratings.take_events(rng.random(len(events)) >= 0.3),
    }


def _score_folds(ratings: Ratings) -> PairedScores:
    fold = Splitter(ratings, PROTOCOL, None).build_fold(1)
    evaluator = Evaluator.from_fold(fold, PROTOCOL)
    frames = []
    for name in METHODS:
        scores = evaluator.evaluate_method(fit_method(name, fold.train, 0, {}), ratings=False)
        frames.append(_to_user_rows(name, evaluator, scores.by_user))
    return PairedScores.from_user_rows(pd.concat(frames), NDCG)


def _score_backtest(ratings: Ratings) -> PairedScores:
    backtest = Backtest(ratings, BacktestSettings(), PROTOCOL)
    try:
        windows = plan_windows(ratings, backtest.settings)
    except CannotFit:
        windows = []
    frames = [pd.DataFrame()]
    for window in windows:
        evaluator = backtest.evaluators(window)[RETURNING]
        for name in METHODS:
            if scores := evaluate_window(backtest, WindowTask(window, name, {})).scores.get(
                RETURNING
            ):
                frames.append(_to_user_rows(name, evaluator, scores.by_user))
    return PairedScores.from_user_rows(pd.concat(frames), NDCG)


def _to_user_rows(method: str, evaluator: Evaluator, sums: dict[str, np.ndarray]) -> pd.DataFrame:
    return pd.DataFrame({"method": method, "user_id": evaluator.test.users.ids, **sums})
