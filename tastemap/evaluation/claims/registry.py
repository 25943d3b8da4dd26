"""Every claim by name, and the rows of `findings`."""

from collections.abc import Callable
from math import isfinite
from typing import Any

from tastemap._utils.formatting import format_count
from tastemap.evaluation.claims import accuracy, geometry, newcomers, robustness
from tastemap.evaluation.claims.evidence import Evidence, NotRun
from tastemap.evaluation.claims.verdicts import Finding
from tastemap.methods.registry import METHODS

Claim = Callable[[Evidence], Finding]

CLAIMS: dict[Claim, str] = {
    accuracy.evaluate_reduction_helps: "Reducing dimensions helps kNN.",
    accuracy.evaluate_nonlinear_beats_linear: "Nonlinear reduction beats linear reduction.",
    accuracy.evaluate_nonlinear_lists_beat_linear: (
        "Nonlinear reduction gives better lists than linear."
    ),
    geometry.evaluate_false_neighbors: (
        "Manifold neighbours may have rated different items, and not agree."
    ),
    robustness.evaluate_order_matters: (
        "The arbitrary order of rows and columns spoils the manifold."
    ),
    accuracy.evaluate_short_circuits: "Short circuits harm Isomap, and repairs help.",
    geometry.evaluate_lle_collapses: "LLE collapses large portions of the data onto a point.",
    accuracy.evaluate_lle_worse_than_isomap: "LLE performs worse than Isomap.",
    robustness.evaluate_lle_needs_few_dimensions: "LLE is only useful with few dimensions.",
    robustness.evaluate_sensitive_to_settings: (
        "Manifold methods depend strongly on their settings."
    ),
    accuracy.evaluate_gauge_not_needed: (
        "Iterative PCA, with no gauge set, is as accurate as Eigentaste."
    ),
    newcomers.evaluate_zha_simon_beats_folding_in: "Zha and Simon's SVD update beats folding in.",
    newcomers.evaluate_zha_simon_best_overall: (
        "Zha and Simon's update is best, by accuracy and time."
    ),
    newcomers.evaluate_local_means_improve: "Local PCA improves as new users update its means.",
    accuracy.evaluate_genres_help: "Dense genre submatrices predict better than the whole matrix.",
    newcomers.evaluate_alignment_beats_popular: (
        "Aligning two systems' manifolds beats the popular vote."
    ),
    newcomers.evaluate_alignment_improves: "Alignment improves as more users cross over.",
    newcomers.evaluate_alignment_below_gold: "Alignment trails SVD and Pearson's correlation.",
    accuracy.evaluate_item_manifold_helps: (
        "A curved manifold of items beats the same model made flat."
    ),
}


def evaluate_claims(evidence: Evidence) -> list[dict[str, Any]]:
    return [
        {"claim": claim.__name__.removeprefix("evaluate_"), "statement": statement}
        | _evaluate_claim(claim, evidence)
        for claim, statement in CLAIMS.items()
    ]


def _evaluate_claim(claim: Claim, evidence: Evidence) -> dict[str, Any]:
    try:
        finding = claim(evidence)
    except NotRun as error:
        summary = f"{error}: run `{error.command}`." if error.command else f"{error}."
        return {"verdict": "not_run", "summary": summary, "command": error.command}
    summary = finding.summary + (f", but {finding.caveat}" if finding.caveat else "")
    if summary.split()[0] not in METHODS:  # method names keep their case
        summary = summary[0].upper() + summary[1:]
    numbers = zip(("effect", "ci_low", "ci_high"), finding.effect, strict=True)
    return {name: number for name, number in numbers if isfinite(number)} | {
        "verdict": finding.verdict,
        "threshold": finding.threshold,
        "measure": finding.measure,
        "summary": f"{summary}; this rests on {format_count(finding.users, 'user')}.",
        "users": finding.users,
        "method": finding.method,
        "rival": finding.rival,
    }
