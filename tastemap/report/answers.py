"""The summary at the top of the report. It restates stored verdicts, and computes none."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from shlex import quote

import pandas as pd

from tastemap._utils.formatting import format_count
from tastemap.evaluation.claims.accuracy import list_embeddings
from tastemap.evaluation.claims.verdicts import join_names
from tastemap.evaluation.segments import SEGMENTS
from tastemap.ratings.io.summary import DROP_REASONS
from tastemap.ratings.submatrix import ALL, COMBINED
from tastemap.report.gains import describe_gains, list_gains
from tastemap.report.messages import format_rerun_command
from tastemap.report.results import Overview, Results, filter_rows, to_records
from tastemap.report.style import (
    LIST_METRIC,
    RATING_METRIC,
    TASK_LABELS,
    format_method_label,
    get_family,
)

VERDICTS = {"supported": "Yes", "contradicted": "No", "inconclusive": "Not clearly"}
MANIFOLD_QUESTION = "Did manifold learning help?"
MAX_ITEMS_NAMED = 8


@dataclass(frozen=True)
class Answer:
    question: str
    headline: str
    notes: list[str]
    """Sentences, with methods' names and commands in backticks."""
    qualifier: str = ""
    """The rest of the headline's sentence, which limits it."""
    details: Sequence[str] = ()
    """Plain sentences. Only these may contain users' text, such as titles."""

    def __str__(self) -> str:
        text = " ".join([f"{self.headline} {self.qualifier}".strip() + ".", *self.notes])
        return " ".join([to_plain_text(text), *self.details])


def to_plain_text(text: str) -> str:
    """Remove the backticks around methods' names, and keep those around commands."""
    return re.sub(r"`([^`]+)`", lambda match: match[0] if " " in match[1] else match[1], text)


def summarize_answers(results: Overview) -> dict[str, str]:
    """Return the first screen as plain text, by question."""
    served = answer_served_method(results)
    gains = [str(gain) for gain in list_gains(results) if gain.verdict]
    lines = [str(replace(served, notes=describe_gains(results))), *gains, " ".join(served.notes)]
    text = to_plain_text("\n".join(filter(None, lines)))
    return {served.question: text} | summarize_other_answers(results)


def summarize_other_answers(results: Overview) -> dict[str, str]:
    """Return the answers other than the served method as plain text, by question."""
    texts = {}
    if results.rated:
        best = answer_best_predictor(results)
        texts[best.question] = str(best)
    verdicts = [f"{answer.question}: {answer}" for answer in answer_manifold_claims(results)]
    scope = to_plain_text(describe_manifold_scope(results))
    texts[MANIFOLD_QUESTION] = "\n".join(filter(None, [scope, *verdicts]))
    for answer in filter(None, [answer_concentration(results), answer_dropped_rows(results)]):
        texts[answer.question] = str(answer)
    return texts


def answer_served_method(results: Overview) -> Answer:
    question = "What is being served?"
    method = results.served_method
    if method is None:
        return Answer(
            question,
            "Nothing yet",
            [f"To choose one, run `{format_rerun_command(results.dataset)}`"],
        )
    choice = next(iter(to_records(results.served)), {})
    untested = (
        choice.get("going_forward") if filter_rows(results.backtest, method=method).empty else None
    )
    notes = [
        choice.get("reason") and f"Why it was chosen: {choice['reason']}",
        untested,
        " ".join(_describe_new_user_ranks(results)),
        choice.get("disagreement"),
    ]
    return Answer(question, f"`{method}`", list(filter(None, notes)))


def answer_best_predictor(results: Overview) -> Answer:
    question = "What predicts ratings best?"
    rows = to_records(filter_rows(results.leaderboard, metric=RATING_METRIC))
    command = format_rerun_command(results.dataset, "--methods", "default")
    if not rows:
        return Answer(question, "Not measured", [f"To measure it, run `{command}`"])
    best = next((row for row in rows if row["method"] == row["best_method"]), rows[0])
    name = best["method"]
    rivals = [row for row in rows if row is not best]
    error = f"Its error (RMSE) is {best['value']:.3f}, over {format_count(best['users'], 'user')}."
    if not rivals:
        return Answer(
            question, f"Only `{name}` was scored", [error, f"For rivals, run `{command}`"]
        )
    if not best["best_method"]:
        return Answer(question, "No winner", [f"No method here can be served. Try `{command}`"])
    ahead = rows[: rows.index(best)]
    behind = rows[rows.index(best) + 1 :]
    tied = [f"`{row['method']}`" for row in rivals if row["tied_with_best"]]
    notes = [error]
    if tied:
        names = tied if len(tied) <= 3 else [*tied[:2], f"{len(tied) - 2} more"]
        notes.append(f"The gap to {join_names(names)} may be chance.")
    elif behind:
        notes.append(f"Next is `{behind[0]['method']}`, at {behind[0]['value']:.3f}.")
    for row in ahead:
        uses_test_times = format_method_label(row["method"]) != row["method"]
        reason = "is told when each rating was given" if uses_test_times else "is only a control"
        notes.append(f"`{row['method']}` reaches {row['value']:.3f}, but {reason}.")
    return Answer(question, f"`{name}`, in a tie" if tied else f"`{name}`", notes)


def answer_manifold_claims(results: Overview) -> list[Answer]:
    """Answer whether manifold learning helped, for lists and for ratings."""
    claims = [("For lists", "nonlinear_lists_beat_linear", LIST_METRIC)]
    if results.rated:
        claims.append(("For ratings", "nonlinear_beats_linear", RATING_METRIC))
    if filter_rows(results.findings, claim="item_manifold_helps")["verdict"].isin(VERDICTS).any():
        claims.append(("Within atlas", "item_manifold_helps", RATING_METRIC))
    answers = [_answer_manifold_claim(results, *claim) for claim in claims]
    if len(answers) > 1 and answers[0].notes == answers[1].notes:
        answers[:2] = [replace(answers[0], question="For lists and ratings")]
    return answers


def describe_manifold_scope(results: Overview) -> str:
    """State what the manifold verdicts compare, and whether they cover the served method."""
    findings = results.findings
    is_relevant = findings["claim"].str.startswith("nonlinear_")
    tested = findings.loc[is_relevant & findings["verdict"].isin(VERDICTS)]
    methods = {*tested["method"], *tested["rival"]}
    if not methods:
        return ""
    if methods <= set(list_embeddings("linear", "nonlinear")):
        scope = (
            "The test gives one nearest-neighbour recommender a curved (nonlinear) or a flat "
            "(linear) map of the users."
        )
    else:
        scope = "The test compares recommenders that differ in more than a curved or a flat map."
    served = results.served_method
    if served is None or served in methods:
        return scope
    if get_family(served) == "atlas":
        return (
            f"{scope} It does not judge `{served}`, where a manifold of items is one part of many."
        )
    return f"{scope} It does not judge `{served}`, which is served."


def answer_concentration(results: Overview) -> Answer | None:
    """Answer how often the same items recur in the stored lists, if there are any."""
    summary = results.list_summary
    top_items = summary.get("most recommended")
    if not top_items:
        return None
    list_count = summary["users"] - summary["users with nothing left to recommend"]
    notes = []
    if item_count := summary.get("items in a list"):
        items = format_count(item_count, "different item")
        notes.append(f"The lists of {format_count(list_count, 'user')} hold {items}.")
    fractions = [f"{row['item']} ({row['lists'] / list_count:.0%})" for row in top_items[:3]]
    return Answer(
        "How alike are the lists?",
        f"One item is in {top_items[0]['lists'] / list_count:.0%} of them",
        notes,
        details=[f"Most often listed: {'; '.join(fractions)}."],
    )


def answer_dropped_rows(results: Overview) -> Answer | None:
    """Answer which of the source's rows and items were not used, if there are any."""
    reading = json.loads(results.about["reading"] or "{}")
    dropped = reading.get("dropped", {})
    counts = {text: dropped[reason] for reason, text in DROP_REASONS.items() if dropped.get(reason)}
    if not counts:
        return None
    unit = "cell" if reading.get("layout") == "wide" else "row"
    headline = f"{sum(counts.values()):,} of {format_count(reading['entries_read'], unit)}"
    reasons = "; ".join(f"{count:,} {text}" for text, count in counts.items())
    details = []
    if titles := list(reading.get("ignored", {}).values()):
        headline += f", and {format_count(len(titles), 'item')}"
        if len(titles) > MAX_ITEMS_NAMED:
            titles[MAX_ITEMS_NAMED:] = [f"and {len(titles) - MAX_ITEMS_NAMED:,} more"]
        details.append(f"Items: {'; '.join(titles)}.")
    return Answer("What was left out?", headline, [f"{unit.title()}s: {reasons}."], details=details)


def describe_genre_results(results: Results) -> list[str]:
    """Describe how each task's best method on the whole matrix does within the genres."""
    sentences = []
    for metric, task in TASK_LABELS.items():
        best = next(iter(filter_rows(results.leaderboard, metric=metric)["best_method"]), None)
        rows = filter_rows(results.scores, metric=metric, method=best)
        rows = rows.loc[~rows["genre"].isin([ALL, COMBINED])]
        if not rows.empty:
            sentences.append(
                f"For {task.lower()}, `{best}` is the best or tied with it in "
                f"{rows['tied_with_best'].sum()} of {format_count(len(rows), 'genre')}."
            )
    return sentences


def _answer_manifold_claim(results: Overview, question: str, claim: str, metric: str) -> Answer:
    finding = next(iter(to_records(filter_rows(results.findings, claim=claim))), {})
    if finding.get("verdict") not in VERDICTS:
        command = finding.get("command") or format_rerun_command(results.dataset)
        return Answer(question, "Not tested", [f"To test it, run `{command}`"])
    headline = VERDICTS[finding["verdict"]]
    leaderboard = filter_rows(results.leaderboard, metric=metric)
    scores = _get_scores(leaderboard)
    nonlinear = finding["method"]
    linear = finding["rival"]
    if nonlinear not in scores or linear not in scores:  # either was not scored
        return Answer(question, headline, [finding["summary"]])
    number_format = ".3f" if abs(scores[nonlinear] - scores[linear]) >= 0.002 else ".4f"
    notes = [
        f"`{nonlinear}` (nonlinear) {'scores' if metric == LIST_METRIC else 'has an error of'} "
        f"{scores[nonlinear]:{number_format}} and `{linear}` (linear) "
        f"{scores[linear]:{number_format}}, "
        f"over {format_count(leaderboard['users'].max(), 'user')} on the folds."
    ]
    if caveat := finding["summary"].partition(", but ")[2]:
        notes.append(f"But {caveat}")
    # The remaining notes reconcile the verdict with charts that could appear to contradict it.
    backtest_pairs = []
    reversed_groups = []
    for name, segment in SEGMENTS.items():
        rows = filter_rows(results.backtest, segment=name, metric=metric)
        segment_scores = _get_scores(rows.round({"value": 3}))
        if {nonlinear, linear} <= set(segment_scores):
            first, second = segment_scores[nonlinear], segment_scores[linear]
            users = segment.format_users(rows["users"].max())
            backtest_pairs.append(f"{first:.3f} and {second:.3f} for {users}")
            if (first - second) * (scores[nonlinear] - scores[linear]) < 0:
                reversed_groups.append(users)
    if backtest_pairs:
        notes.append(f"Going forward they score {'; '.join(backtest_pairs)}.")
    qualifier = ""
    if reversed_groups and finding["verdict"] != "inconclusive":
        qualifier = f"on the folds, but the order reverses for {join_names(reversed_groups)}"
    reduction = next(
        (name for name in scores if get_family(name) in ("linear", "nonlinear")), nonlinear
    )
    if get_family(nonlinear) == "nonlinear" and reduction not in (nonlinear, linear):
        notes.append(
            f"`{reduction}` ({get_family(reduction)}) reaches {scores[reduction]:.3f}, but also "
            "differs in other ways."
        )
    return Answer(question, headline, notes, qualifier)


def _describe_new_user_ranks(results: Overview) -> list[str]:
    simulated = f"{results.arrivals['users_absorbed'].max():,}"
    scores_by_group = {
        "For new users": filter_rows(results.backtest, segment="new"),
        f"For {simulated} simulated newcomers": results.get_arrival_scores(LIST_METRIC),
    }
    notes = []
    for group, rows in scores_by_group.items():
        ranked = to_records(rows)
        names = list(rows["method"])
        if results.served_method not in names or len(names) < 2:
            continue
        rank_index = names.index(results.served_method)
        leader = ranked[0]
        note = f"{group} it comes {_format_ordinal(rank_index + 1)} of {len(names)}"
        if rank_index:
            note += (
                f", with {ranked[rank_index]['value']:.3f} to `{names[0]}`'s {leader['value']:.3f}"
            )
            if ranked[rank_index].get("tied_with_best"):
                note += ", a gap that may be chance"
        elif ranked[1].get("tied_with_best"):
            note += ", by a lead that may be chance"
        notes.append(f"{note}.")
    if notes or results.served_method in set(scores_by_group["For new users"]["method"]):
        return notes
    command = f"tastemap arrive --dataset {quote(results.dataset)}"
    return [f"It has not been compared on new users. For that, run `{command}`"]


def _get_scores(rows: pd.DataFrame) -> dict[str, float]:
    return dict(zip(rows["method"], rows["value"], strict=True))


def _format_ordinal(number: int) -> str:
    suffix = {1: "st", 2: "nd", 3: "rd"}.get(0 if 10 < number % 100 < 14 else number % 10, "th")
    return f"{number}{suffix}"
