"""The gate: blocking checks that compare a candidate with the published version."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import lru_cache, wraps
from itertools import chain
from pathlib import Path

import pandas as pd

from tastemap.assets.context.asset import Check
from tastemap.assets.context.study import LIVE_SETTINGS, Study
from tastemap.errors import TastemapError
from tastemap.evaluation import losses
from tastemap.evaluation.losses import Loss
from tastemap.evaluation.metrics import NDCG
from tastemap.evaluation.statistics import PairedScores
from tastemap.evaluation.windows import RETURNING
from tastemap.inference.rules import Rules
from tastemap.persistence import archive
from tastemap.ratings.partitioning import hash_users
from tastemap.ratings.table import Ratings
from tastemap.warehouse.baseline import Baseline
from tastemap.warehouse.config.settings import DatasetSettings
from tastemap.warehouse.serving import StoredLists
from tastemap.warehouse.store import blocked
from tastemap.warehouse.store.artifacts import Artifact, Slot, Step
from tastemap.warehouse.store.history import LISTS, Trigger
from tastemap.warehouse.store.inputs import (
    INPUT,
    RATINGS_FILE,
    SOURCE,
    SourceState,
    get_partitioning,
)

logger = logging.getLogger(__name__)

Comparison = Callable[[Study], list[Loss]]
"""Its name and docstring are those of a check."""
BACKTESTS = Slot(Step.BACKTESTS)


class BlockedError(TastemapError):
    """The gate has blocked a candidate."""


def no_lost_pairs(study: Study) -> list[Loss]:
    """The source keeps the published pairs of user and item, apart from those that aged out."""
    if not (sources := _get_changed_artifacts(study, SOURCE)):
        return []
    pair_losses = _find_source_losses(sources)[0]
    old, new = (source.get_state(SourceState).sizes.get("test ratings") for source in sources)
    if old is None or new is None or _is_edited(study, "test"):
        return pair_losses
    test_loss = Loss.from_counts("test ratings", old, max(old - new, 0), max(new - old, 0))
    return [*pair_losses, test_loss]


def no_lost_events(study: Study) -> list[Loss]:
    """A log keeps the published events, repeats included, apart from those that aged out."""
    sources = _get_changed_artifacts(study, SOURCE)
    return _find_source_losses(sources)[1] if sources else []


def no_lost_item_rows(study: Study) -> list[Loss]:
    """The items table keeps its rows and titles, and no column of it has turned blank."""
    return _find_item_losses(study)[0]


def no_lost_eligible_items(study: Study) -> list[Loss]:
    """The number of items that the rules allow has not collapsed."""
    return _find_item_losses(study)[1]


def no_lost_full_lists(study: Study) -> list[Loss]:
    """Users who had a full list still get one."""
    lists = _get_changed_artifacts(study, LISTS)
    baseline = _load_baseline(study)
    if not lists or baseline.is_only_edited:
        return []
    n = min(baseline.top_n, study.settings.top_n)
    old, new = (_measure_full_lists(artifact, n) for artifact in lists)
    return [losses.compare_full_lists(old, new, n)]


def no_lost_lead(study: Study) -> list[Loss]:
    """The served method keeps its lead over `popular`, on the folds and in the backtest."""
    lists = _get_changed_artifacts(study, LISTS)
    # Other settings give scores that are not comparable, or deliberately serve another method.
    setting_names = DatasetSettings.model_fields.keys() - {*LIVE_SETTINGS, "methods", "genres"}
    if not lists or _is_edited(study, *setting_names):
        return []
    old_method, method = (artifact.summary["method"] for artifact in lists)
    if old_method not in study.configured_methods:
        return []
    result = []
    # The folds follow one method, since one that the backtest chose may be poor on a random split.
    slots = [Slot(Step.METRICS, method=name) for name in (old_method, "popular")]
    if all(metrics := [_get_changed_artifacts(study, slot) for slot in slots]):
        old, new = (
            PairedScores.from_user_rows(
                pd.concat(part.read_table("user_metrics") for part in side), NDCG
            )
            for side in zip(*metrics, strict=True)
        )
        result += losses.compare_leads(old, old_method, new, old_method, "folds")
    if backtests := _get_changed_artifacts(study, BACKTESTS):
        tables = (artifact.read_table("backtest_user_metrics") for artifact in backtests)
        old, new = (
            PairedScores.from_user_rows(rows[rows["segment"] == RETURNING], NDCG) for rows in tables
        )
        result += losses.compare_leads(old, old_method, new, method, "backtest")
    return result


INPUT_COMPARISONS = no_lost_pairs, no_lost_events, no_lost_item_rows, no_lost_eligible_items
"""They need no fit, so a run makes them first."""
COMPARISONS = *INPUT_COMPARISONS, no_lost_full_lists, no_lost_lead


def check_input_losses(study: Study) -> None:
    """Raise BlockedError if a check that needs no fit fails."""
    _enforce_limits(study, Trigger.STUDY, INPUT_COMPARISONS)


def check_losses(study: Study, trigger: Trigger) -> None:
    """Raise BlockedError if any check fails. Else note the losses that later versions carry."""
    for message in _enforce_limits(study, trigger, COMPARISONS):
        logger.warning("Accepted the loss of %s.", message)
    input_losses = (loss for compare in INPUT_COMPARISONS for loss in compare(study))
    carried = {} if study.accept_loss else _load_baseline(study).policy.carry_losses(input_losses)
    study.manifest.version = replace(study.manifest.version, carried_losses=carried)


def clear_blocked_publish(study: Study, trigger: Trigger) -> None:
    """Call it after a publish. The inbox and the waves say nothing about a blocked study."""
    record = blocked.read_blocked_publish(study.home, study.name)
    if record and (trigger == Trigger.STUDY or record.trigger != Trigger.STUDY):
        blocked.delete_blocked_publish(study.home, study.name)


def _declare_check(compare: Comparison) -> Check:
    """The check reports the recorded outcome, since the candidate exists only during its run."""

    @wraps(compare)
    def read_failures(study: Study, artifacts: list[Artifact]) -> list[str]:
        record = blocked.read_blocked_publish(study.home, study.name)
        return record.failures.get(compare.__name__, []) if record else []

    return Check(read_failures)


CHECKS = tuple(map(_declare_check, COMPARISONS))


def _enforce_limits(study: Study, trigger: Trigger, comparisons: Sequence[Comparison]) -> list[str]:
    """Return the failures if they are accepted. Otherwise record them and raise BlockedError."""
    policy = _load_baseline(study).policy
    failures = {
        compare.__name__: messages
        for compare in comparisons
        if (messages := policy.find_failures(compare(study)))
    }
    if failures and not study.accept_loss:
        blocked_at = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
        record = blocked.BlockedPublish(study.name, blocked_at, trigger, failures)
        blocked.write_blocked_publish(study.home, record)
        raise BlockedError(record.describe())
    return list(chain(*failures.values()))


def _load_baseline(study: Study) -> Baseline:
    return Baseline.load(study.manifest, study.settings)


def _get_artifacts(study: Study, slot: Slot) -> list[Artifact]:
    """Return the published artifact and the candidate's, or nothing unless both are readable."""
    sides: list[Mapping[Slot, Artifact]] = [study.manifest.published, study.manifest.artifacts]
    artifacts = [side[slot] for side in sides if slot in side]
    is_readable = all(artifact.is_complete and not artifact.skipped for artifact in artifacts)
    return artifacts if len(artifacts) == 2 and is_readable else []


def _get_changed_artifacts(study: Study, slot: Slot) -> list[Artifact]:
    artifacts = _get_artifacts(study, slot)
    return artifacts if artifacts and artifacts[0].key != artifacts[1].key else []


def _is_edited(study: Study, *setting_names: str) -> bool:
    published = study.manifest.version.settings
    current = study.configured.model_dump(mode="json", exclude_unset=True)
    return any(published.get(name) != current.get(name) for name in setting_names)


def _find_source_losses(sources: list[Artifact]) -> tuple[list[Loss], list[Loss]]:
    """Partitioned sources are compared on the users that both samples select."""
    fraction = min(get_partitioning(source).sample_fraction for source in sources)
    return _compare_sources(fraction, *(source.directory for source in sources))


def _find_item_losses(study: Study) -> tuple[list[Loss], list[Loss]]:
    if not (inputs := _get_artifacts(study, INPUT)):
        return [], []
    baseline = _load_baseline(study)
    rules = study.settings.build_rules(study.home)
    old, new = (artifact.directory for artifact in inputs)
    if old == new and rules == baseline.rules:
        return [], []
    return _compare_items(old, baseline.rules, new, rules, baseline.is_only_edited)


# Artifacts are immutable, so these comparisons are cached by directory for the rest of the run.
@lru_cache(1)
def _compare_sources(fraction: float, *directories: Path) -> tuple[list[Loss], list[Loss]]:
    def load_sample(directory: Path) -> Ratings:
        ratings = archive.load(directory / RATINGS_FILE, Ratings)
        if fraction == 1:
            return ratings
        return ratings.take((hash_users(ratings.users) < fraction)[ratings.user])

    return losses.compare_sources(*map(load_sample, directories))


@lru_cache(1)
def _compare_items(
    old_directory: Path, old_rules: Rules, directory: Path, rules: Rules, is_only_edited: bool
) -> tuple[list[Loss], list[Loss]]:
    old, new = (archive.load(path / RATINGS_FILE, Ratings) for path in (old_directory, directory))
    eligible_loss = losses.compare_eligible_items(old, old_rules, new, rules, is_only_edited)
    return losses.compare_item_tables(old, new), [eligible_loss]


def _measure_full_lists(lists: Artifact, n: int) -> float:
    """Return the fraction of the training users whose stored list has at least `n` entries."""
    if "recommendations" not in lists.record.tables:
        return 0
    path = lists.directory / "recommendations.parquet"
    rows = pd.read_parquet(path, columns=["user_id"], filters=[("rank", "=", n)], partitioning=None)
    user_count = lists.get_state(StoredLists).training_users or lists.summary["users"]
    return float(rows["user_id"].count() / max(user_count, 1))
