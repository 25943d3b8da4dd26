"""The sentences that explain the served method in the terminal, the report and SQL."""

from collections.abc import Mapping, Sequence

from tastemap._utils.formatting import format_count
from tastemap.evaluation.backtests import BASELINES
from tastemap.evaluation.choice import Choice, select_deciding_segment
from tastemap.evaluation.segments import SEGMENTS
from tastemap.evaluation.statistics import PairedScores
from tastemap.evaluation.windows import DAY, MIN_BACKTEST_USERS, RETURNING, Window, to_datetime
from tastemap.methods.registry import is_servable


def explain_choice(choice: Choice) -> str:
    name = choice.method
    if choice.basis == "setting":
        return f"The setting recommend_with names {name}."
    if not choice.rivals:
        return f"{name} is the only method in this study that can be served."
    if not choice.users:
        if name == choice.previous:
            return f"No list could be judged, and {name} was being served."
        return f"No list could be judged, and {name} has the best record on other data."
    basis = "in the backtest" if choice.basis == "backtest" else "on the folds"
    users = format_count(choice.users, "user")
    if choice.segment != RETURNING and choice.basis == "backtest":
        users = SEGMENTS[choice.segment].format_users(choice.users)
    evidence = f"{basis} ({users})"
    if choice.previous not in (None, name):
        return f"{name} replaces {choice.previous}, as its lists are clearly better {evidence}."
    if not choice.tied:
        return f"{name}'s lists are clearly better than the other methods' {evidence}."
    tie = f"{_format_names([name, *choice.tied])} tie for the best lists {evidence}"
    if choice.previous:
        return f"{tie}. {name} was being served, and stays until another is shown to be better."
    return f"{tie}. Of those, {name} has the best record on other data."


def describe_backtest(
    method: str, windows: Sequence[Window], scores_by_segment: Mapping[str, PairedScores]
) -> str:
    """Describe the method's backtest scores, relative to the baselines."""
    segments = [
        _describe_segment(method, scores, segment)
        for segment, scores in scores_by_segment.items()
        if method in scores.names
    ]
    if not segments:
        return f"{method} has no result in the backtest."
    horizon = windows[0].horizon / DAY
    length, unit = (horizon, "day") if horizon >= 1 else (24 * horizon, "hour")
    opening = (
        f"It was tested forward in time on {format_count(len(windows), 'window')} of {length:g} "
        f"{unit}{'s' * (length != 1)}, up to {to_datetime(windows[-1].end):%Y-%m-%d}."
    )
    if scores_by_segment[select_deciding_segment(scores_by_segment)].users < MIN_BACKTEST_USERS:
        segments.append(
            f"The backtest needs {MIN_BACKTEST_USERS} returning users to choose what is served."
        )
    return " ".join([opening, *segments])


def describe_disagreement(
    choice: Choice, folds: PairedScores, backtest: PairedScores
) -> str | None:
    """Describe a significant conflict between the folds and the backtest, if there is one."""
    names = folds.filter_scored([name for name in backtest.names if is_servable(name)])
    if not names:
        return None
    fold_leader = folds.find_best(names)
    backtest_leader = backtest.find_best(names)
    if not backtest.is_better(backtest_leader, fold_leader):
        backtest_leader = choice.method
        if (
            choice.basis != "backtest"
            or backtest_leader not in names
            or not folds.is_better(fold_leader, backtest_leader)
        ):
            return None
    caveat = (
        "" if backtest.is_better(backtest_leader, fold_leader) else ", a gap that may be chance"
    )

    def format_scores(scores: PairedScores, users: str) -> str:
        return (
            f"{fold_leader} scores {scores[fold_leader]:.3f} and {backtest_leader} "
            f"{scores[backtest_leader]:.3f} ({users})"
        )

    fold_users = format_count(folds.users, "user")
    backtest_users = SEGMENTS[choice.segment].format_users(backtest.users)
    return (
        f"The folds and the backtest disagree. On the folds, {format_scores(folds, fold_users)}. "
        f"Going forward, {format_scores(backtest, backtest_users)}{caveat}."
    )


def _describe_segment(method: str, scores: PairedScores, segment: str) -> str:
    relations = [
        f"{_describe_relation(scores, method, name)} {name} ({scores[name]:.3f})"
        for name in scores.filter_scored(BASELINES)
        if name != method
    ]
    compared = f", {' and '.join(relations)}" if relations else ""
    users = SEGMENTS[segment].format_users(scores.users)
    return f"For {users} its nDCG@10 was {scores[method]:.3f}{compared}."


def _describe_relation(scores: PairedScores, method: str, other: str) -> str:
    if scores.is_better(method, other):
        return "clearly above"
    return "clearly below" if scores.is_better(other, method) else "not clearly different from"


def _format_names(names: Sequence[str]) -> str:
    *first, last = names if len(names) <= 4 else [*names[:3], f"{len(names) - 3} more"]
    return f"{', '.join(first)} and {last}"
