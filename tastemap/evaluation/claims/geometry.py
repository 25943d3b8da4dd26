"""Claims about what an embedding does to its users."""

from tastemap.evaluation.claims.evidence import Evidence
from tastemap.evaluation.claims.verdicts import LEVEL, SUPPORTED, Finding, format_interval
from tastemap.evaluation.neighbor_agreement import MIN_CORATED
from tastemap.evaluation.statistics import Estimate, Interval, compute_max_interval
from tastemap.evaluation.studies.diagnostics import RANDOM

COMMON_FRACTION = 0.05
"""The fraction of neighbours from which false neighbours count as common."""
MIN_AGREEMENT = 0.1
"""The correlation above that of random pairs from which neighbours count as agreeing."""
COLLAPSE_FRACTION = 0.1
"""The fraction of users from which a collapse counts as large."""


def evaluate_false_neighbors(evidence: Evidence) -> Finding:
    evidence.require_ratings()  # clicks cannot show that two users disagree
    estimates = _require_diagnostics(evidence, "share_few_corated", "isomap", "lle")
    method = max(estimates, key=lambda name: estimates[name].value)
    fraction = _clip_fraction(
        compute_max_interval(
            [estimate.to_interval(LEVEL / 2 / len(estimates)) for estimate in estimates.values()]
        )
    )
    formatted = format_interval(fraction, ".1%")
    summary = f"{formatted} of {method}'s neighbours share fewer than {MIN_CORATED} rated items"
    if random_pairs := evidence.get_diagnostic(RANDOM, "share_few_corated"):
        summary += f", against {random_pairs.value:.1%} of random pairs"
    finding = Finding(
        fraction, "share of neighbours", summary, estimates[method].users, COMMON_FRACTION
    )
    if finding.verdict != SUPPORTED:
        return finding
    agreement = evidence.get_diagnostic(method, "heldout_agreement_few")
    random_pairs = evidence.get_diagnostic(RANDOM, "heldout_agreement")
    if not (agreement and random_pairs):
        return finding.with_caveat("they share too few held-out items to tell whether they agree")
    excess = agreement.subtract_estimate(random_pairs).to_interval(LEVEL / 2 / len(estimates))
    finding = finding.with_suffix(
        f", and their held-out ratings correlate {format_interval(excess, 'z.2f')} "
        "more than random pairs'"
    )
    if excess.high < MIN_AGREEMENT:
        return finding
    return finding.with_caveat(
        f"that is not shown to be under {MIN_AGREEMENT}, so they may agree after all"
    )


def evaluate_lle_collapses(evidence: Evidence) -> Finding:
    collapse = _require_diagnostics(evidence, "collapse", "lle")["lle"]
    fraction = _clip_fraction(collapse.to_interval(LEVEL))
    summary = f"lle shrinks the neighbourhoods of {format_interval(fraction, '.1%')} of users"
    summary += " to under a tenth of the usual scale"
    if isomap := evidence.get_diagnostic("isomap", "collapse"):
        summary += f", against {isomap.value:.1%} for isomap"
    summary += f", where {COLLAPSE_FRACTION:.0%} would be a collapse"
    return Finding(fraction, "share of users", summary, collapse.users, COLLAPSE_FRACTION)


def _require_diagnostics(evidence: Evidence, metric: str, *methods: str) -> dict[str, Estimate]:
    estimates = {
        name: estimate for name in methods if (estimate := evidence.get_diagnostic(name, metric))
    }
    if not estimates:
        requirement = f"diagnostics for {' or '.join(methods)}"
        raise evidence.build_not_run(
            requirement, "metrics", methods, "run", "--methods", ",".join(methods)
        )
    return estimates


def _clip_fraction(interval: Interval) -> Interval:
    return Interval(interval.value, max(interval.low, 0), min(interval.high, 1))
