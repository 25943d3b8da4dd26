"""Groups of items that share a title, such as two listings of one product."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from tastemap._utils.arrays import Floats, Ints
from tastemap.ratings.catalogue import Catalogue


def normalize_title(title: str) -> str:
    return " ".join(title.casefold().split())


@dataclass(frozen=True, eq=False)
class TitleGroups:
    group: Ints
    """Each item's group, or -1 if its title is unique or missing."""
    members: Ints
    """The rows of the items that have a group, sorted by group."""
    starts: Ints
    """The index in `members` at which each group starts."""

    @classmethod
    def from_catalogue(cls, catalogue: Catalogue, ids: Iterable[str]) -> TitleGroups:
        titles = [normalize_title(catalogue.titles.get(id_, "")) for id_ in ids]
        rows_by_title: dict[str, list[int]] = {}
        for row, title in enumerate(titles):
            rows_by_title.setdefault(title, []).append(row)
        groups = [rows for title, rows in rows_by_title.items() if title and len(rows) > 1]
        members = np.array([row for rows in groups for row in rows], np.intp)
        sizes = np.array([len(rows) for rows in groups], np.intp)
        group = np.full(len(titles), -1)
        group[members] = np.repeat(np.arange(len(groups)), sizes)
        return cls(group, members, np.cumsum(sizes) - sizes)

    def mask_same_titles(self, scores: Floats, rows: Ints, items: Ints) -> None:
        """In each of `rows` of `scores`, set the group of the corresponding item to -inf."""
        is_grouped = self.group[items] >= 0
        if is_grouped.any():
            mask = np.zeros((len(scores), len(self.starts)), bool)
            mask[rows[is_grouped], self.group[items[is_grouped]]] = True
            row, member = np.nonzero(mask[:, self.group[self.members]])
            scores[row, self.members[member]] = -np.inf

    def mask_duplicates(self, scores: Floats, tie_ranks: Ints) -> None:
        """Set all but each group's top score to -inf. A tie goes to the lowest of `tie_ranks`."""
        if not len(self.members):
            return
        group = self.group[self.members]
        member_scores = scores[:, self.members]
        is_max = member_scores == np.maximum.reduceat(member_scores, self.starts, axis=1)[:, group]
        ranks = np.where(is_max, tie_ranks[self.members], len(tie_ranks))
        is_top = ranks == np.minimum.reduceat(ranks, self.starts, axis=1)[:, group]
        scores[:, self.members] = np.where(is_top, member_scores, -np.inf)
