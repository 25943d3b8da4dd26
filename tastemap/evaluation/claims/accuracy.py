"""Claims that one kind of method predicts better than another."""

from collections.abc import Sequence

import pandas as pd

from tastemap.evaluation.claims.evidence import Evidence
from tastemap.evaluation.claims.verdicts import (
    LEVEL,
    MARGIN,
    WEAKEST_CONTROLS,
    Finding,
    Side,
    build_side,
    check_controls,
    compare_controlled,
    compare_sides,
)
from tastemap.evaluation.statistics import PairedScores
from tastemap.evaluation.studies.diagnostics import INPUT
from tastemap.methods.embeddings.base import Embedding
from tastemap.methods.registry import METHODS, is_servable
from tastemap.ratings.submatrix import ALL, COMBINED

CONTROLLED_SETTINGS = "n_components", "n_voters", "shrinkage", "row"
"""The settings that must be equal for a comparison to isolate the embedding."""


def evaluate_reduction_helps(evidence: Evidence) -> Finding:
    reduced, cosine = evidence.require_methods(list_embeddings("linear", "nonlinear"), ["cosine"])
    unreduced = Side(cosine, "the same kNN with no reduction, {}")
    return _compare_ratings_and_lists(evidence, build_side(reduced, "embedding"), unreduced)


def evaluate_nonlinear_beats_linear(evidence: Evidence) -> Finding:
    if not evidence.compute_scores("rmse").names:  # a partly rated log has errors too
        evidence.require_ratings()
    return _compare_nonlinear_with_linear(evidence, "rmse")


def evaluate_nonlinear_lists_beat_linear(evidence: Evidence) -> Finding:
    return _compare_nonlinear_with_linear(evidence, "ndcg@10")


def evaluate_short_circuits(evidence: Evidence) -> Finding:
    repairs, isomap = evidence.require_methods(["isomap_robust", "isomap_pruned"], ["isomap"])
    finding = compare_controlled(
        evidence.accuracy, build_side(repairs, "repair"), Side(isomap, "plain {}")
    )
    if suspect_fraction := evidence.get_diagnostic(INPUT, "short_circuits"):
        return finding.with_suffix(
            f", where {suspect_fraction.value:.0%} of the graph's edges are suspect"
        )
    return finding


def evaluate_lle_worse_than_isomap(evidence: Evidence) -> Finding:
    isomap, lle = map(Side, evidence.require_methods(["isomap"], ["lle"]))
    return compare_controlled(evidence.accuracy, isomap, lle)


def evaluate_item_manifold_helps(evidence: Evidence) -> Finding:
    evidence.require_ratings()
    nonlinear, linear = map(Side, evidence.require_methods(["atlas"], ["atlas_linear"]))
    return compare_controlled(evidence.accuracy, nonlinear, linear)


def evaluate_gauge_not_needed(evidence: Evidence) -> Finding:
    iterative, eigentaste = map(Side, evidence.require_methods(["iterative_pca"], ["eigentaste"]))
    finding = compare_sides(
        evidence.compute_scores(evidence.get_metric("mae")), iterative, eigentaste, MARGIN
    )
    finding = finding.with_suffix(
        f", where a loss of up to {-finding.threshold:.4f} counts as equal"
    )
    return check_controls(finding, evidence.accuracy, iterative, eigentaste, WEAKEST_CONTROLS)


def evaluate_genres_help(evidence: Evidence) -> Finding:
    evidence.require_ratings()
    combined_rows = evidence.select_rows("user_metrics", genre=COMBINED)
    methods = (
        [m for m in combined_rows["method"].unique() if is_servable(m)]
        if len(combined_rows)
        else []
    )
    if not methods:
        items_option = [] if evidence.has_genres else ["--items", "FILE"]
        requirement = "results in at least one genre that is large enough"
        raise evidence.build_not_run(requirement, "", [], "run", *items_option, "--genres", "all")
    renamed = combined_rows.assign(method=combined_rows["method"] + " by genre")
    full_rows = evidence.select_rows("user_metrics", genre=ALL)
    scores = PairedScores.from_user_rows(
        pd.concat([renamed, full_rows, evidence.select_baselines()]), "rmse"
    )
    by_genre = [f"{method} by genre" for method in methods]
    improved_count = sum(
        scores.estimate_lead([genre_method], [full_method], LEVEL / len(methods)).low > 0
        for genre_method, full_method in zip(by_genre, methods, strict=True)
    )
    sides = build_side(by_genre, "method"), Side(methods, "the best on the whole matrix, {}")
    return compare_controlled(scores, *sides, WEAKEST_CONTROLS).with_suffix(
        f", and genres clearly help {improved_count} of {len(methods)}"
    )


def _compare_nonlinear_with_linear(evidence: Evidence, metric: str) -> Finding:
    nonlinear, linear, conditions = _select_comparable_methods(evidence, metric)
    return compare_controlled(evidence.compute_scores(metric), nonlinear, linear).with_prefix(
        conditions
    )


def _select_comparable_methods(evidence: Evidence, metric: str) -> tuple[Side, Side, str]:
    """Prefer methods that differ only in their embedding, and describe how alike they are."""
    scores = evidence.compute_scores(metric)
    nonlinear, linear = (
        scores.filter_scored(list_embeddings(kind)) for kind in ("nonlinear", "linear")
    )
    if not (nonlinear and linear):
        conditions = f"with unlike predictors, as {'isomap' if linear else 'pca'} has no result"
        families = _list_family("nonlinear", "isomap"), _list_family("linear", "pca")
        nonlinear, linear = evidence.require_methods(*families, scores=scores)
        return (
            build_side(nonlinear, "nonlinear method"),
            build_side(linear, "linear method"),
            conditions,
        )
    settings = {
        method: _get_controlled_settings(evidence, method) for method in [*nonlinear, *linear]
    }
    matched = [
        settings[m] for m in linear if any(settings[m] == settings[other] for other in nonlinear)
    ]
    conditions = "with one predictor but settings of their own"
    if matched and None not in matched[0].values():
        nonlinear, linear = (
            [m for m in side if settings[m] == matched[0]] for side in (nonlinear, linear)
        )
        conditions = f"with the same predictor and dimensions ({matched[0]['n_components']})"
    return (
        build_side(nonlinear, "nonlinear embedding"),
        build_side(linear, "linear embedding"),
        conditions,
    )


def _compare_ratings_and_lists(evidence: Evidence, claimed: Side, rival: Side) -> Finding:
    """Compare by accuracy, and add a note if nDCG ranks the two winners the other way."""
    finding = compare_controlled(evidence.accuracy, claimed, rival)
    ndcg = evidence.compute_scores("ndcg@10")
    claimed_best = evidence.accuracy.find_best(claimed.names)
    rival_best = evidence.accuracy.find_best(rival.names)
    if len(ndcg.filter_scored([claimed_best, rival_best])) == 2:
        lead = ndcg.estimate_lead([claimed_best], [rival_best], LEVEL)
        outcomes = [(claimed_best, lead, finding.effect), (rival_best, -lead, -finding.effect)]
        for winner, list_gain, rating_gain in outcomes:
            if list_gain.low > 0 >= rating_gain.low:
                return finding.with_suffix(f", though {winner}'s top-10 lists are clearly better")
    return finding


def _list_family(kind: str, first: str) -> list[str]:
    """List the family's methods, with `first` as the one to suggest if none has been run."""
    return sorted((m for m in METHODS if METHODS[m].family == kind), key=lambda m: m != first)


def list_embeddings(*kinds: str) -> Sequence[str]:
    """List the methods that differ from `cosine` only in reducing the rows before kNN."""
    return [
        name
        for kind in kinds
        for name, entry in METHODS.items()
        if entry.family == kind and issubclass(entry.load(), Embedding)
    ]


def _get_controlled_settings(evidence: Evidence, method: str) -> dict[str, object]:
    """A setting that tuning varied between folds is None."""
    settings = evidence.get_settings(method)
    return {name: settings.get(name) for name in CONTROLLED_SETTINGS}
