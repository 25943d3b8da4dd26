"""Claims about users who arrive after the fit, or who come from another system."""

import pandas as pd

from tastemap.evaluation.claims.evidence import Evidence
from tastemap.evaluation.claims.verdicts import (
    LEVEL,
    MARGIN,
    SUPPORTED,
    Finding,
    Side,
    build_side,
    check_signal,
    compare_sides,
    join_names,
)
from tastemap.evaluation.statistics import PairedScores, compute_min_interval
from tastemap.evaluation.studies.alignment import ALIGNERS, POOLED


def evaluate_zha_simon_beats_folding_in(evidence: Evidence) -> Finding:
    rows = _require_arrival_rows(evidence, "svd_zha_simon", "svd_foldin")
    finding = compare_sides(
        PairedScores.from_user_rows(rows, evidence.get_metric("mae")),
        Side(["svd_zha_simon"]),
        Side(["svd_foldin"]),
    )
    return check_signal(finding.with_suffix(_describe_waves(rows)), evidence)


def evaluate_zha_simon_best_overall(evidence: Evidence) -> Finding:
    """Best means more accurate than both rivals, or as accurate and faster to update."""
    method = "svd_zha_simon"
    rivals = ["iterative_pca", "local_pca"]
    rows = _require_arrival_rows(evidence, method, *rivals)
    finding = compare_sides(
        PairedScores.from_user_rows(rows, evidence.get_metric("mae")),
        Side([method]),
        build_side(rivals, "rival"),
        MARGIN,
    )
    times = evidence.select_rows("arrival_metrics", metric="update_seconds")
    seconds = times.groupby("method")["value"].median()[[method, *rivals]]
    finding = finding.with_suffix(
        f"{_describe_waves(rows)}, and {seconds.idxmin()} updates fastest"
    )
    if finding.verdict == SUPPORTED and finding.effect.low <= 0 and seconds.idxmin() != method:
        finding = finding.with_caveat("it is neither clearly the most accurate nor the fastest")
    return check_signal(finding, evidence)


def evaluate_local_means_improve(evidence: Evidence) -> Finding:
    """Frozen means are the control, as later waves may simply be easier to predict."""
    rows = _require_arrival_rows(evidence, "local_pca", "local_pca_frozen")
    rows = rows[rows["wave"] >= rows["wave"].drop_duplicates().median()]
    sides = Side(["local_pca"]), Side(["local_pca_frozen"], "its twin with frozen means")
    finding = compare_sides(PairedScores.from_user_rows(rows, evidence.get_metric("mae")), *sides)
    return check_signal(finding.with_suffix(_describe_waves(rows)), evidence)


def evaluate_alignment_beats_popular(evidence: Evidence) -> Finding:
    scores, crossed = _score_full_overlap(evidence)
    popular = Side(["popular"], "the popular vote")
    finding = compare_sides(scores, build_side(ALIGNERS, "alignment"), popular)
    return check_signal(finding.with_suffix(crossed), evidence)


def evaluate_alignment_improves(evidence: Evidence) -> Finding:
    rows = _require_alignment_rows(evidence)
    rows = rows.assign(method=rows["method"] + " with " + rows["crossed"].astype(str))
    at_end = [f"{name} with {rows['crossed'].max()}" for name in ALIGNERS]
    at_start = [f"{name} with {rows['crossed'].min()}" for name in ALIGNERS]
    finding = compare_sides(
        PairedScores.from_user_rows(rows, evidence.get_metric()),
        Side(at_end, "the best alignment, {} users crossed over"),
        Side(at_start, "the best at the start, {}"),
    )
    return check_signal(finding, evidence)


def evaluate_alignment_below_gold(evidence: Evidence) -> Finding:
    """Alignment must trail both gold standards, so the weaker one decides."""
    scores, crossed = _score_full_overlap(evidence)
    pooled = scores.filter_scored(POOLED)
    gold = Side([scores.find_worst(pooled)], f"the weaker of {join_names(pooled)}, {{}}")
    lead = compute_min_interval(
        [scores.estimate_lead([name], ALIGNERS, LEVEL / len(pooled)) for name in pooled]
    )
    finding = compare_sides(scores, gold, build_side(ALIGNERS, "alignment"), lead=lead)
    return check_signal(finding.with_suffix(crossed), evidence)


def _require_arrival_rows(evidence: Evidence, *methods: str) -> pd.DataFrame:
    """Return the methods' scores in their common waves, except wave 1, which has no update."""
    rows = evidence.select_rows("arrival_user_metrics")
    if len(rows):
        rows = rows[rows["method"].isin(methods) & (rows["wave"] > 1)]
        rows = rows[rows.groupby("wave")["method"].transform("nunique") == len(methods)]
    if not len(rows):
        raise evidence.build_not_run(
            f"two waves of arrivals for {join_names(methods)}", "arrivals", methods, "arrive"
        )
    return rows


def _describe_waves(rows: pd.DataFrame) -> str:
    first = rows["wave"].min()
    last = rows["wave"].max()
    return f" in waves {first} to {last}" if first < last else f" in wave {last}"


def _require_alignment_rows(evidence: Evidence) -> pd.DataFrame:
    rows = evidence.select_rows("alignment_user_metrics")
    if not len(rows):
        raise evidence.build_not_run("the cross-system study", "alignment", [], "run", "--full")
    return rows


def _score_full_overlap(evidence: Evidence) -> tuple[PairedScores, str]:
    rows = _require_alignment_rows(evidence)
    max_crossed = rows["crossed"].max()
    scores = PairedScores.from_user_rows(
        rows[rows["crossed"] == max_crossed], evidence.get_metric()
    )
    return scores, f" once {max_crossed:,} users have crossed"
