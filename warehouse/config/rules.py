"""The settings that decide what may be served: the business rules, and the gate's limit."""

import os
from pathlib import Path
from typing import Any

from pydantic import Field, field_validator

from tastemap._utils.options import Options
from tastemap.evaluation.losses import DEFAULT_MAX_LOSS
from tastemap.inference.conditions import parse_conditions
from tastemap.inference.rules import Rules
from tastemap.warehouse.home import Home


class RuleSettings(Options):
    only: str | tuple[str | int, ...] | None = Field(
        None, description="Recommend these items alone: a list of ids, or a file of them."
    )
    exclude: str | int | tuple[str | int, ...] = Field((), description="Never recommend these.")
    where: dict[str, Any] | str | tuple[str, ...] = Field(
        {}, description="Conditions on the items table's columns, such as {in_stock = true}."
    )
    diversity: float = Field(
        0.0, ge=0, le=1, description="From 0 to 1: trades accuracy for variety."
    )
    max_loss: float = Field(
        DEFAULT_MAX_LOSS,
        ge=0,
        le=1,
        description="The fraction of the published data that a new version may lose.",
    )

    @field_validator("where")
    @classmethod
    def _validate_where(cls, where: Any) -> Any:
        parse_conditions(where)
        return where

    def build_rules(self, home: Home) -> Rules:
        only: object = self.only
        if file := self.get_only_path(home):
            from tastemap.ratings.io.id_lists import read_ids

            only = read_ids(str(file))
        return Rules.from_arguments(None, self.exclude, only, self.where, self.diversity or None)

    def get_only_path(self, home: Home) -> Path | None:
        """Return the file that `only` names, resolved against the home."""
        if not isinstance(self.only, str):
            return None
        return home.path / os.path.expanduser(self.only)  # noqa: PTH111 - never raises
