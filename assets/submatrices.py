"""Dense genre submatrices."""

from functools import partial
from typing import NamedTuple

from tastemap._utils.options import Options
from tastemap.assets.context.asset import Asset, Check
from tastemap.assets.context.study import Study
from tastemap.errors import CannotFit
from tastemap.ratings.submatrix import ALL, Thresholds, build_submatrix, take_genre
from tastemap.ratings.table import Ratings
from tastemap.warehouse.store.artifacts import Artifact, Result, Slot, Step


class Submatrix(NamedTuple):
    users: int = 0
    too_small: str | None = None
    """The reason that the genre has no submatrix, or None."""


def submatrices(study: Study, genres: list[str]) -> None:
    """Each genre's items and the users with enough ratings among them, with the density gained."""
    for genre in genres:
        ensure_submatrix(study, genre)


def large_enough(study: Study, artifacts: list[Artifact]) -> list[str]:
    """Each genre has enough ratings to be studied. One that has not is no partition."""
    return [reason for artifact in artifacts if (reason := artifact.get_state(Submatrix).too_small)]


def get_submatrix_inputs(genre: str) -> tuple[str | type[Options], ...]:
    """Return a submatrix's cache key inputs. The thresholds do not apply to the whole matrix."""
    return ("input",) if genre == ALL else ("input", Thresholds)


def ensure_submatrix(study: Study, genre: str) -> Submatrix:
    cache_key = study.build_cache_key(Slot(Step.SUBMATRICES, genre), *get_submatrix_inputs(genre))
    return study.ensure_artifact(cache_key, partial(_build_result, study, genre)).get_state(
        Submatrix
    )


def _build_result(study: Study, genre: str) -> Result:
    try:
        dense = build_submatrix(study.ratings, genre, study.folds.thresholds)
    except CannotFit as error:
        return Result(state=Submatrix(too_small=str(error)))
    genre_sizes = _measure_sizes(take_genre(study.ratings, genre))
    sizes = _measure_sizes(dense) | {f"{name}_before": size for name, size in genre_sizes.items()}
    identified = dense.without_guests()
    tables = {
        "submatrix_users": {"user_id": identified.users.ids, "ratings": identified.user_counts},
        "submatrix_items": {"item_id": dense.items.ids, "ratings": dense.item_counts},
    }
    return Result(
        {"submatrices": [sizes], **tables}, summary=sizes, state=Submatrix(dense.user_count)
    )


def _measure_sizes(ratings: Ratings) -> dict[str, float]:
    return {
        "users": ratings.user_count,
        "items": len(ratings.items),
        "ratings": len(ratings),
        "density": ratings.density,
    }


ASSET = Asset(
    submatrices,
    "input",
    (Step.SUBMATRICES,),
    deps=("ratings", "items"),
    partitioned_by="genre",
    checks=(Check(large_enough, blocking=False),),
)
