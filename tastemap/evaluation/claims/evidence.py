"""The stored results that claims are tested on."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from shlex import join
from typing import Any

import numpy as np
import pandas as pd

from tastemap.evaluation.metrics import get_main_metric
from tastemap.evaluation.statistics import Estimate, PairedScores
from tastemap.ratings.submatrix import ALL

NEEDS_RATINGS = "This needs ratings, and the data are clicks"


class NotRun(Exception):
    """The results that a claim needs are missing."""

    def __init__(self, missing: str, command: str | None = None) -> None:
        super().__init__(missing)
        self.command = command


@dataclass(frozen=True, eq=False)
class Evidence:
    """Tables by their names in the warehouse. One that is missing or empty has not been made."""

    dataset: str
    tables: dict[str, pd.DataFrame]
    has_genres: bool = True
    skipped: dict[tuple[str, str], str] = field(default_factory=dict)
    """Why there is no result, by step and method."""
    feedback: str = "ratings"

    def get_metric(self, error: str = "rmse") -> str:
        return get_main_metric(self.feedback, error)

    def require_ratings(self) -> None:
        if self.feedback == "clicks":
            raise NotRun(NEEDS_RATINGS)

    def build_not_run(
        self, requirement: str, step: str, methods: Sequence[str], *arguments: str
    ) -> NotRun:
        """Build the error for a missing result. The command `arguments` would compute it."""
        reasons = [detail for name in (*methods, "") if (detail := self.skipped.get((step, name)))]
        detail = f" (skipped last time: {reasons[0].rstrip('.')})" if reasons else ""
        option = "--name" if arguments[0] == "run" else "--dataset"
        command = join(["tastemap", arguments[0], option, self.dataset, *arguments[1:]])
        return NotRun(f"This needs {requirement}{detail}", command)

    def select_rows(self, table: str, **filters: object) -> pd.DataFrame:
        frame = self.tables.get(table, pd.DataFrame())
        for column, value in filters.items():
            frame = frame[frame[column] == value] if len(frame) else frame
        return frame

    def select_baselines(self, folds: int | None = None) -> pd.DataFrame:
        """Return the baselines' rows for all folds, or for the first `folds`."""
        rows = self.select_rows("baseline_user_metrics")
        return rows[rows["fold"] <= folds] if folds and len(rows) else rows

    def compute_scores(self, metric: str) -> PairedScores:
        """Return the full-matrix scores of the methods and the baselines."""
        return PairedScores.from_user_rows(
            pd.concat([self.select_rows("user_metrics", genre=ALL), self.select_baselines()]),
            metric,
        )

    @cached_property
    def accuracy(self) -> PairedScores:
        """RMSE or, for clicks, nDCG."""
        return self.compute_scores(self.get_metric())

    def require_methods(
        self, *families: Sequence[str], scores: PairedScores | None = None
    ) -> list[list[str]]:
        """Return each family's scored members, or raise `NotRun` if a family has none."""
        scored = [(scores or self.accuracy).filter_scored(family) for family in families]
        missing = [
            family[0] for family, members in zip(families, scored, strict=True) if not members
        ]
        if missing:
            requirement = f"results for {' and '.join(missing)}"
            raise self.build_not_run(
                requirement, "metrics", missing, "run", "--methods", ",".join(missing)
            )
        return scored

    def get_diagnostic(self, method: str, metric: str) -> Estimate | None:
        """Return a diagnostic of the full matrix, if it was measured."""
        rows = self.select_rows("diagnostics", genre=ALL, method=method, metric=metric)
        if not len(rows):
            return None
        value, error, users = rows[list(Estimate._fields)].to_numpy(float, na_value=np.nan)[0]
        return Estimate(float(value), float(error), int(np.nan_to_num(users)))

    def get_settings(self, method: str) -> dict[str, Any]:
        """Return the method's settings that were equal in every fold."""
        fits = self.select_rows("fits", genre=ALL, method=method)
        first, *remaining = map(json.loads, fits["settings"] if len(fits) else ["{}"])
        return {
            key: value for key, value in first.items() if all(o[key] == value for o in remaining)
        }
