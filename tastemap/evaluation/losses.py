"""What a candidate version has lost of the published one. Runs and the server share these rules."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tastemap._utils.arrays import Bools
from tastemap.errors import TastemapError
from tastemap.inference.item_lookup import ItemLookup
from tastemap.inference.rules import Rules
from tastemap.ratings.catalogue import Catalogue
from tastemap.ratings.table import Ratings

if TYPE_CHECKING:  # it imports SciPy, which opening a model does not need
    from tastemap.evaluation.statistics import Estimate, PairedScores

DEFAULT_MAX_LOSS = 0.2
ITEM_ROW_LIMIT = 1 / 3
STOCK_LIMIT = 2 / 3
"""It is high because refusing a correct stock file means recommending sold-out items."""
LEAD_LIMIT = 3 / 4
LEAD_STANDARD_ERRORS = 3
"""A lead, or a fall in it, of fewer standard errors is taken for noise."""


class Loss(NamedTuple):
    name: str
    """What was measured. It is the key of `LossPolicy.carried_losses`."""
    description: str
    lost_fraction: float
    added_fraction: float = 0.0
    """What is new, as a fraction of the published amount."""
    min_limit: float = 0.0
    """The limit, unless `LossPolicy.max_loss` is higher."""

    @classmethod
    def from_counts(
        cls, name: str, expected: int, lost: int, added: int, min_limit: float = 0.0
    ) -> Loss:
        description = f"{lost:,} of {expected:,} are gone and {added:,} are new"
        return cls(name, description, lost / max(expected, 1), added / max(expected, 1), min_limit)


@dataclass(frozen=True)
class LossPolicy:
    max_loss: float = DEFAULT_MAX_LOSS
    carried_losses: Mapping[str, float] = field(default_factory=dict)
    """By name, the fraction that earlier versions lost and that nothing new has replaced."""

    def compute_total(self, loss: Loss) -> float:
        """Return the fraction lost now and before. Additions make up only for earlier losses."""
        retained = min(1, self._get_retained_fraction(loss) * (1 + loss.added_fraction))
        return round(1 - retained * (1 - loss.lost_fraction), 9)

    def find_failures(self, losses: Iterable[Loss]) -> list[str]:
        """Describe each loss whose total exceeds its limit."""
        messages = []
        for loss in losses:
            total = self.compute_total(loss)
            limit = max(self.max_loss, loss.min_limit)
            if loss.lost_fraction and total > round(limit, 9):
                scope = (
                    " together with earlier versions" if total > loss.lost_fraction + 0.005 else ""
                )
                messages.append(
                    f"{loss.name}: {loss.description}, a loss of {total:.0%}{scope} "
                    f"(the limit is {limit:.0%})"
                )
        return messages

    def carry_losses(self, losses: Iterable[Loss]) -> dict[str, float]:
        """Return the `carried_losses` of the version that has `losses`."""
        fractions = dict(self.carried_losses)
        for loss in losses:
            growth = 1 - loss.lost_fraction + loss.added_fraction
            fractions[loss.name] = 1 - self._get_retained_fraction(loss) * growth
        return {name: fraction for name, fraction in fractions.items() if fraction > 0}

    def _get_retained_fraction(self, loss: Loss) -> float:
        return 1 - self.carried_losses.get(loss.name, 0)


def compare_sources(published: Ratings, candidate: Ratings) -> tuple[list[Loss], list[Loss]]:
    """Return the losses of pairs and, if both are clicks, of events. Pairs are matched by id."""
    events = published.events
    is_expected = ~(events.time < _find_expiry_time(published, candidate))
    expected_counts = np.bincount(events.pair[is_expected], minlength=len(published))
    pair_indices = candidate.find_pairs(published)
    is_matched = pair_indices >= 0

    expected = int(np.count_nonzero(expected_counts))
    retained = int(np.count_nonzero(expected_counts[is_matched]))
    name = "ratings" if published.feedback == "ratings" else "pairs of user and item"
    pair_loss = Loss.from_counts(name, expected, expected - retained, len(candidate) - retained)
    if "ratings" in (published.feedback, candidate.feedback):
        return [pair_loss], []

    candidate_counts = np.bincount(candidate.events.pair)[pair_indices[is_matched]]
    expected = int(expected_counts.sum())
    retained = int(np.minimum(expected_counts[is_matched], candidate_counts).sum())
    added = candidate.event_count - retained
    return [pair_loss], [Loss.from_counts("events", expected, expected - retained, added)]


def compare_item_tables(published: Ratings, candidate: Ratings) -> list[Loss]:
    """Return the losses of the rated items' rows, titles and cells in the items table."""
    old, new = published.catalogue, candidate.catalogue
    rated_ids = set(candidate.items)
    common_ids = rated_ids.intersection(published.items)

    def compare_ids(
        name: str, old_ids: Iterable[str], new_ids: Iterable[str], limit: float
    ) -> Loss:
        expected, actual = common_ids.intersection(old_ids), rated_ids.intersection(new_ids)
        lost, added = len(expected - actual), len(actual - expected)
        return Loss.from_counts(name, len(expected), lost, added, limit)

    old_listed, new_listed = _list_item_ids(old), _list_item_ids(new)
    titled_ids = old.titles.keys() - (old_listed - new_listed)  # a lost row is reported once
    losses = [
        compare_ids("rows of the items table", old_listed, new_listed, ITEM_ROW_LIMIT),
        compare_ids("titles", titled_ids, new.titles, ITEM_ROW_LIMIT),
    ]
    for column, cells in old.columns.items():
        # The cells of a sparse column, such as a sale price, come and go.
        if column in new.columns and 2 * len(cells) > len(old_listed):
            name = f"cells of the column {column!r}"
            losses.append(
                compare_ids(name, new_listed.intersection(cells), new.columns[column], STOCK_LIMIT)
            )
    return losses


def compare_eligible_items(
    published: Ratings,
    published_rules: Rules,
    candidate: Ratings,
    rules: Rules,
    is_only_edited: bool,
) -> Loss:
    """Return the fall in the number of rated items that the rules allow.

    An edit of a rule is deliberate, so `rules` apply to both sides unless they allow no item. The
    content of the file that `only` names is data, unless `is_only_edited`.
    """
    count = int(np.count_nonzero(_mask_eligible_items(candidate, rules)))
    if not count:
        rules = published_rules
    elif not is_only_edited:
        rules = replace(rules, only=published_rules.only)
    expected = 0
    with suppress(TastemapError):  # a rule may name a column that is new
        is_still_rated = candidate.items.get_rows(published.items) >= 0
        expected = int(np.count_nonzero(_mask_eligible_items(published, rules) & is_still_rated))
    change = (count - expected) / max(expected, 1)
    description = f"the rules allowed {expected:,} and now allow {count:,}"
    return Loss("eligible items", description, max(-change, 0), max(change, 0), STOCK_LIMIT)


def estimate_full_lists(ratings: Ratings, rules: Rules, n: int) -> float:
    """Return the fraction of users for whom `rules` leave `n` rated items, without ranking any."""
    is_eligible = _mask_eligible_items(ratings, rules)
    counts = np.full(len(ratings.users), np.count_nonzero(is_eligible))
    if not ratings.repeats:
        counts = counts - ratings.sum_by_user(is_eligible[ratings.item].astype(np.float32))
    return np.count_nonzero(counts[~ratings.guests] >= n) / max(ratings.user_count, 1)


def compare_full_lists(published_fraction: float, fraction: float, n: int) -> Loss:
    """Return the fall in the fraction of users whose list has `n` entries."""
    description = f"{published_fraction:.0%} of users had {n} entries, and {fraction:.0%} have now"
    return Loss("full lists", description, max(published_fraction - fraction, 0))


def compare_leads(
    published: PairedScores, published_method: str, candidate: PairedScores, method: str, test: str
) -> list[Loss]:
    """Return the fall in the lead over `popular`, if both it and the former lead are significant.

    `test` names where the scores come from.
    """
    old, new = _estimate_lead(published, published_method), _estimate_lead(candidate, method)
    if old is None or new is None:
        return []
    fall = old.subtract_estimate(new)
    if not all(lead.value > LEAD_STANDARD_ERRORS * lead.standard_error for lead in (old, fall)):
        return []
    description = (
        f"{published_method} led by {old.value:.3f} in nDCG@10, and {method} now leads by "
        f"{new.value:.3f}"
    )
    # If `popular` has merely caught up, as after a hit's release, the served lists are no worse.
    score_fall = published[published_method] - candidate[method]
    fraction = float(np.clip(min(fall.value, score_fall) / old.value, 0, 1))
    return [Loss(f"lead over popular in the {test}", description, fraction, 0, LEAD_LIMIT)]


def _find_expiry_time(published: Ratings, candidate: Ratings) -> float:
    """Return the time before which a rolling export has dropped events, or NaN or -inf for none.

    Its start may advance only as far as its end has, since a truncated file also starts late.
    """
    old_start, old_end = published.time_span
    start, end = candidate.time_span
    if 2 * (end - start) < old_end - old_start:
        return -np.inf
    return float(np.minimum(start, old_start + end - old_end))


def _list_item_ids(catalogue: Catalogue) -> set[str]:
    return set().union(*catalogue.columns.values())


def _mask_eligible_items(ratings: Ratings, rules: Rules) -> Bools:
    mask = rules.filter_items(ItemLookup(ratings, ratings.items)).mask
    return np.ones(len(ratings.items), dtype=bool) if mask is None else mask


def _estimate_lead(scores: PairedScores, method: str) -> Estimate | None:
    from tastemap.evaluation.statistics import Estimate

    if not {method, "popular"}.issubset(scores.names):
        return None
    error = scores.errors[scores.names.index(method), scores.names.index("popular")]
    return Estimate(scores[method] - scores["popular"], float(error), scores.users)
