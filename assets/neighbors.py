"""Neighbour sets."""

from typing import NamedTuple

import numpy as np

from tastemap.assets.context.asset import Asset, Check
from tastemap.assets.context.study import Study
from tastemap.assets.context.tables import encode_ids, load_arrays
from tastemap.assets.embeddings import NEAREST_FILE
from tastemap.ratings.corated import count_corated_items
from tastemap.ratings.table import Ratings
from tastemap.warehouse.store.artifacts import Artifact, Result, Step


class NeighborSets(NamedTuple):
    self_neighbors: int = 0
    """The number of users who are among their own neighbours."""


def neighbors(study: Study, genres: list[str]) -> None:
    """Each user's nearest users under each method, with how many items each pair has both rated."""
    for genre in genres:
        for fit in study.manifest.get_artifacts(Step.EMBEDDINGS, genre):
            cache_key = study.build_cache_key(fit.slot._replace(step=Step.NEIGHBORS), uses=[fit])
            # The inbox computes an updated fit's neighbours, from ratings not in `study.ratings`.
            if fit.key == fit.original_key and not study.manifest.reuse(cache_key):
                study.store_result(
                    cache_key, build_neighbor_result(fit, study.folds.get_submatrix(genre))
                )


def no_self_neighbors(study: Study, artifacts: list[Artifact]) -> list[str]:
    """Nobody is their own neighbour."""
    return [
        f"under {artifact.slot.method}, {count:,} users are their own neighbours"
        for artifact in artifacts
        if (count := artifact.get_state(NeighborSets).self_neighbors)
    ]


def build_neighbor_result(fit: Artifact, ratings: Ratings) -> Result:
    """`ratings` are those that `fit` was trained on."""
    arrays = load_arrays(fit, NEAREST_FILE)
    neighbor_indices = arrays["neighbors"]
    if not neighbor_indices.size:
        return Result()
    ratings = ratings.without_guests()
    user_indices, positions = np.indices(neighbor_indices.shape)
    corated_counts = count_corated_items(ratings, neighbor_indices)
    columns = {
        "user_id": encode_ids(ratings.users, user_indices.ravel()),
        "rank": positions.ravel().astype(np.int32) + 1,
        "neighbor_id": encode_ids(ratings.users, neighbor_indices.ravel()),
        "distance": arrays["distances"].ravel(),
        "corated": corated_counts.ravel(),
    }
    summary = {
        "pairs": neighbor_indices.size,
        "mean co-rated": float(corated_counts.mean()),
        "share with none": float((corated_counts == 0).mean()),
    }
    state = NeighborSets(int((neighbor_indices == user_indices).any(axis=1).sum()))
    return Result({"neighbors": columns}, summary=summary, state=state)


ASSET = Asset(
    neighbors,
    "embeddings",
    (Step.NEIGHBORS,),
    deps=("submatrices", "embeddings"),
    partitioned_by="genre",
    checks=(Check(no_self_neighbors),),
)
