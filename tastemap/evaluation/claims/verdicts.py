"""Verdicts and summaries from confidence intervals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import isfinite

from tastemap.evaluation.claims.evidence import Evidence
from tastemap.evaluation.comparisons import BIAS, MEAN, POPULAR
from tastemap.evaluation.statistics import ALPHA, Interval, PairedScores

SUPPORTED = "supported"
CONTRADICTED = "contradicted"
INCONCLUSIVE = "inconclusive"
N_CLAIMS = 19
LEVEL = ALPHA / N_CLAIMS
"""Each claim's significance level (Bonferroni). No verdict depends on which others were run."""
MARGIN = 0.005
"""The equivalence margin, as a fraction of the error."""
MIN_GAIN = 0.0001
"""The minimum gain, as a fraction of the error, so that equal methods contradict a claim."""

CONTROLS = {
    MEAN: "the mean rating",
    BIAS: "the biases alone",
    "shuffled": "a shuffled embedding",
    POPULAR: "the most popular items",
}
ALL_CONTROLS = tuple(CONTROLS)
"""The predictors without personalisation, which the winner of a claim must beat."""
WEAKEST_CONTROLS = MEAN, POPULAR
"""The minimum that a winner must beat: `MEAN` by error, and `POPULAR` by nDCG."""


@dataclass(frozen=True)
class Finding:
    effect: Interval
    measure: str
    summary: str
    """A sentence, without its full stop."""
    users: int
    """The number of users behind the interval."""
    threshold: float = 0.0
    caveat: str = ""
    """A reason that makes the finding inconclusive, whatever its interval."""
    method: str | None = None
    rival: str | None = None
    """Where two methods are compared: the best of the claim's side, and of the other."""

    @property
    def verdict(self) -> str:
        if self.caveat:
            return INCONCLUSIVE
        if self.effect.low > self.threshold:
            return SUPPORTED
        return CONTRADICTED if self.effect.high < self.threshold else INCONCLUSIVE

    def with_suffix(self, text: str) -> Finding:
        return replace(self, summary=self.summary + text)

    def with_prefix(self, text: str) -> Finding:
        return replace(self, summary=f"{text}, {self.summary}")

    def with_caveat(self, caveat: str) -> Finding:
        """Make the finding inconclusive, unless it already is."""
        return self if self.verdict == INCONCLUSIVE else replace(self, caveat=caveat)


@dataclass(frozen=True)
class Side:
    """Candidates, of which the best counts."""

    names: Sequence[str]
    label: str = "{}"
    """A format string for the best candidate's name."""

    def format_label(self, name: str, score: str) -> str:
        closing_comma = "," if "," in self.label else ""
        return f"{self.label.format(name)} ({score}){closing_comma}"


def build_side(names: Sequence[str], kind: str) -> Side:
    return Side(names, f"the best of {len(names)} {kind}s, {{}}" if len(names) > 1 else "{}")


def compare_sides(
    scores: PairedScores,
    claimed: Side,
    opposing: Side,
    margin: float = 0.0,
    lead: Interval | None = None,
) -> Finding:
    """Test whether `claimed` is more accurate or, with `margin`, no worse by that fraction."""
    lead = lead or scores.estimate_lead(claimed.names, opposing.names, LEVEL)
    metric = format_metric(scores)
    method = scores.find_best(claimed.names)
    rival = scores.find_best(opposing.names)
    method_label = claimed.format_label(method, f"{metric} {scores[method]:.4f}")
    rival_label = opposing.format_label(rival, f"{scores[rival]:.4f}")
    error = scores[rival]
    if max(-lead.low, lead.high) < MIN_GAIN * error:
        summary = (
            f"{method_label} is level with {rival_label} to within {max(-lead.low, lead.high):.5f}"
        )
    elif lead.low > 0:
        summary = f"{method_label} beats {rival_label} by {format_interval(lead)}"
    elif lead.high < 0:
        summary = f"{method_label} trails {rival_label} by {format_interval(-lead)}"
    else:
        summary = (
            f"{method_label} cannot be told from {rival_label.rstrip(',')}, "
            f"with a lead of {format_interval(lead)}"
        )
    measure = f"{metric} {'gained' if scores.sign > 0 else 'saved'}"
    threshold = (-margin or MIN_GAIN) * error
    return Finding(lead, measure, summary, scores.users, threshold, method=method, rival=rival)


def check_controls(
    finding: Finding,
    scores: PairedScores,
    claimed: Side,
    opposing: Side,
    controls: Sequence[str] = ALL_CONTROLS,
) -> Finding:
    """Add a caveat unless the winner beats the controls: on noise, less overfitting wins."""
    winner = claimed if finding.verdict == SUPPORTED else opposing
    for control in scores.filter_scored(controls):
        if scores.estimate_lead(winner.names, [control], LEVEL).low <= 0:
            name = winner.label.split(", ")[-1].format(scores.find_best(winner.names))
            return finding.with_caveat(f"{name} is not shown to beat {CONTROLS[control]}")
    return finding


def compare_controlled(
    scores: PairedScores, claimed: Side, opposing: Side, controls: Sequence[str] = ALL_CONTROLS
) -> Finding:
    return check_controls(
        compare_sides(scores, claimed, opposing), scores, claimed, opposing, controls
    )


def check_signal(finding: Finding, evidence: Evidence) -> Finding:
    """Add a caveat unless some method beats the mean rating, or popularity, on the folds."""
    scores = evidence.accuracy
    control = POPULAR if evidence.feedback == "clicks" else MEAN
    rivals = [name for name in scores.names if name != control]
    if (
        rivals
        and control in scores.names
        and scores.estimate_lead(rivals, [control], LEVEL).low > 0
    ):
        return finding
    return finding.with_caveat(f"no method is shown to beat {CONTROLS[control]} on this data")


def format_metric(scores: PairedScores) -> str:
    return scores.metric.upper().replace("NDCG", "nDCG")


def format_interval(interval: Interval, format_spec: str = "z.4f") -> str:
    value, low, high = (format(number, format_spec) for number in interval)
    if isfinite(interval.low) and isfinite(interval.high):
        return f"{value} ({low} to {high})"
    return f"{value} (too few users for an interval)"


def join_names(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
