"""The summary that a finished run prints."""

from collections.abc import Callable, Iterator
from typing import Any

import click

from tastemap._utils.formatting import format_count, strip_control_characters
from tastemap.cli.options import add_home_flag, format_home_flag
from tastemap.cli.output import drop_empty_columns, print_rows
from tastemap.evaluation.claims.verdicts import join_names
from tastemap.evaluation.segments import SEGMENTS
from tastemap.methods.registry import METHODS
from tastemap.report.answers import VERDICTS, summarize_other_answers, to_plain_text
from tastemap.report.gains import describe_gains, list_gains
from tastemap.report.messages import describe_skipped_methods, format_rerun_command
from tastemap.report.results import Overview, filter_rows, to_records
from tastemap.warehouse.home import Home
from tastemap.warehouse.query import open_warehouse
from tastemap.warehouse.store.manifest import Manifest

QueryRunner = Callable[[str], list[Any]]

LEADERBOARD_QUERY = """
SELECT method, rmse, mae, ndcg, coverage, fit_seconds, tied_with_best, ndcg_tied_with_best
FROM leaderboard WHERE dataset = ? AND genre = '(all)'
"""
CUTOFFS_QUERY = """
SELECT * EXCLUDE (dataset, genre) FROM list_leaderboard WHERE dataset = ? AND genre = '(all)'
"""
DATASET_QUERY = """
SELECT synthetic, coalesce(feedback, 'ratings'), any_value(split), sum(left_out)
FROM datasets JOIN folds USING (dataset) WHERE dataset = ? GROUP BY ALL
"""
MEANS_QUERY = """
SELECT max(folds), max(users), max(ndcg_folds), max(ndcg_users)
FROM leaderboard WHERE dataset = ? AND genre = '(all)'
"""
OUTDATED_QUERY = (
    "SELECT DISTINCT method FROM leaderboard WHERE dataset = ? AND outdated ORDER BY method"
)
SKIPPED_QUERY = """
SELECT DISTINCT genre, coalesce(method, step), reason FROM skipped WHERE dataset = ? ORDER BY ALL
"""
BACKTEST_QUERY = """
SELECT method, map(list(segment), list(value)), any_value(coverage), any_value(popular),
    list(segment) FILTER (tied_with_best)
FROM backtest_comparisons LEFT JOIN (
    SELECT dataset, method,
        avg(value) FILTER (metric = 'catalogue_coverage') AS coverage,
        avg(value) FILTER (metric = 'popular_share') AS popular
    FROM backtests WHERE segment = 'returning' GROUP BY ALL
) USING (dataset, method)
WHERE dataset = ? GROUP BY method
ORDER BY any_value(value) FILTER (segment = 'returning') DESC, method
"""
SEGMENTS_QUERY = "SELECT DISTINCT segment, users FROM backtest_comparisons WHERE dataset = ?"
SPLIT_LABELS = {
    "random": "random {}",
    "time": "the latest {}",
    "users": "held-out users",
    "leave-last-out": "each user's last item",
    "file": "the test file",
}


def print_results(home: Home, dataset: str) -> None:
    with open_warehouse(home) as database:

        def run_query(text: str) -> list[Any]:
            return database.execute(text, [dataset]).fetchall()

        _print_leaderboard(run_query, dataset)
        _print_cutoffs(run_query, dataset)
        _print_backtest(run_query, dataset)
        skips = describe_skipped_methods(run_query(SKIPPED_QUERY))
        overview = Overview.from_database(database, Manifest(home, dataset))
        sections = (
            skips,
            _describe_paths(home),
            _describe_answers(overview),
            _describe_served_method(overview),
        )
        for section in sections:
            if lines := list(section):
                click.echo(add_home_flag("\n".join(["", *map(strip_control_characters, lines)])))


def _print_leaderboard(run_query: QueryRunner, dataset: str) -> None:
    leaderboard = run_query(LEADERBOARD_QUERY)
    ((synthetic, feedback, split, excluded_count),) = run_query(DATASET_QUERY)
    label = f"{dataset} (synthetic {feedback})" if synthetic else dataset
    click.echo(f"\n{label}: the whole matrix, scored on {SPLIT_LABELS[split].format(feedback)}\n")
    columns = "method", "family", "rmse", "mae", "ndcg@10", "coverage", "fit seconds", "best by"
    rows = [
        (name, _get_family(name), *row[:-2], _format_best_metrics(*row[-2:]))
        for name, *row in leaderboard
    ]
    print_rows(*drop_empty_columns(columns, rows, "rmse", "mae", "coverage"))
    click.echo()
    for line in _describe_samples(*run_query(MEANS_QUERY)[0]):
        click.echo(line)
    click.echo(
        "best by: the best, and any that cannot be told from it (paired over users, Holm, 5%)."
    )
    for name, *_ in leaderboard:
        if name in METHODS and "uses_test_times" in METHODS[name].tags:
            click.echo(f"{name} is told when each held-out rating was given; the others are not.")
    outdated = run_query(OUTDATED_QUERY)
    if outdated:
        names = ", ".join(name for (name,) in outdated)
        command = add_home_flag(f"`{format_rerun_command(dataset)}`")
        click.echo(
            f"Scored by an earlier version of the code: {names}. {command} scores them again."
        )
    if excluded_count:
        click.echo(
            f"{excluded_count:,} test {feedback} were not scored, as training has their pairs."
        )


def _print_cutoffs(run_query: QueryRunner, dataset: str) -> None:
    rows = run_query(CUTOFFS_QUERY)
    if len({row[0] for row in rows}) > 1:
        click.echo(f"\n{dataset}: the same lists at each cut-off\n")
        print_rows(("cutoff", "method", "ndcg", "precision", "recall", "mrr", "hit rate"), rows)


def _print_backtest(run_query: QueryRunner, dataset: str) -> None:
    user_counts = dict(run_query(SEGMENTS_QUERY))
    segments = [name for name in SEGMENTS if name in user_counts]
    if not segments:
        return
    rows = []
    for method, scores, *variety, won_segments in run_query(BACKTEST_QUERY):
        best_for = ", ".join(name for name in segments if name in (won_segments or ()))
        rows.append((method, *map(scores.get, segments), *variety, best_for))
    click.echo(f"\n{dataset}: the backtest, scored on what users did next\n")
    print_rows(("method", *segments, "items shown", "popular share", "best for"), rows)
    users = join_names([SEGMENTS[name].format_users(user_counts[name]) for name in segments])
    click.echo(f"\n{', '.join(segments)}: nDCG@10 over the lists of {users}.")
    click.echo(
        "items shown, popular share: the share of the items in returning users' lists, and of "
        "their slots that the most popular items take (means of the windows)."
    )


def _describe_samples(
    folds: int | None, users: int | None, ndcg_folds: int | None, ndcg_users: int | None
) -> Iterator[str]:
    mean = f"mean of {folds} folds, " if folds != 1 else ""
    if users:
        yield f"rmse, mae: {mean}over the held-out ratings of {format_count(users, 'user')}."
    if ndcg_users:
        if ndcg_folds != folds:
            mean = f"from {ndcg_folds} of {folds} folds (no list could be judged in the rest), "
        yield f"ndcg@10: {mean}over the lists of {format_count(ndcg_users, 'user')}."
    elif folds:
        yield "ndcg@10: no list could be judged, as no user with a history has a liked test item."


def _get_family(method: str) -> str:
    return METHODS[method].family if method in METHODS else "own"


def _format_best_metrics(by_rmse: bool | None, by_ndcg: bool | None) -> str:
    return ", ".join(name for name, tied in (("rmse", by_rmse), ("ndcg", by_ndcg)) if tied)


def _describe_paths(home: Home) -> Iterator[str]:
    home_suffix = format_home_flag()
    yield f"Results: {home.warehouse}"
    if home.report.exists():
        yield f"Report:  {home.report}"
    yield f'Next:    tastemap sql "from leaderboard"{home_suffix}, or tastemap ui{home_suffix}'


def _describe_answers(overview: Overview) -> Iterator[str]:
    for row in to_records(filter_rows(overview.findings, claim="reduction_helps")):
        if row["verdict"] in VERDICTS or row["command"]:
            verdict = VERDICTS.get(row["verdict"], "Not tested")
            yield f"Does reducing dimensions help kNN? {verdict}. {row['summary']}"
    for question, text in summarize_other_answers(overview).items():
        first_line, *other_lines = text.split("\n")
        yield f"{question} {first_line}"
        yield from (f"  {line}" for line in other_lines)


def _describe_served_method(overview: Overview) -> Iterator[str]:
    for row in to_records(overview.served):
        yield f"Serving {row['method']}. {row['reason']}"
        yield from map(to_plain_text, describe_gains(overview))
        yield from (f"  {gain}" for gain in list_gains(overview) if gain.verdict)
        yield from filter(None, [row["going_forward"], row["disagreement"]])
