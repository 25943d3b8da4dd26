"""The cross-system study."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from tastemap._utils.arrays import Floats
from tastemap.assets.context.asset import Asset
from tastemap.assets.context.display import format_table, get_summary
from tastemap.assets.context.study import Study
from tastemap.errors import CannotFit
from tastemap.evaluation.metrics import NDCG, compute_error_metrics, get_main_metric
from tastemap.evaluation.studies.alignment import ALIGNERS, Systems, score_alignment
from tastemap.ratings.io.options import ReadOptions
from tastemap.ratings.io.reading import read
from tastemap.ratings.io.sources.locations import compute_fingerprint
from tastemap.ratings.submatrix import ALL
from tastemap.warehouse.store.artifacts import Artifact, CacheKey, Result, Slot, Step


def alignment_metrics(study: Study, genres: list[str]) -> Artifact:
    """How well a second system predicts, or recommends, for users known only in the first."""
    other_source = study.settings.resolve_paths(study.home).align_with
    # The slot contains the second source's hash, so that a change in that source invalidates it.
    source_hash = (
        compute_fingerprint(other_source, None, study.settings)[:24] if other_source else ALL
    )
    slot = Slot(Step.ALIGNMENT, source_hash)
    for other_slot in list(study.manifest.artifacts):
        if other_slot.step == slot.step and other_slot != slot:
            del study.manifest.artifacts[other_slot]
    cache_key = study.build_cache_key(slot, "input", "seed", "align_with", ReadOptions)
    if artifact := study.manifest.reuse(cache_key):
        return artifact
    options = study.settings.extract_base(ReadOptions)
    other_ratings = read(other_source, None, options).ratings if other_source else None
    try:
        systems = Systems.from_ratings(study.ratings, other_ratings, study.settings.seed)
    except CannotFit as error:
        return study.store_skip(cache_key, str(error))
    tasks = {cache_key: systems.tasks}
    build = partial(_build_result, systems)
    return study.ensure_artifacts("Aligning", tasks, score_alignment, build, data=systems)[0]


def _build_result(
    systems: Systems, cache_key: CacheKey, results: list[dict[str, Floats]]
) -> Result:
    rows = []
    user_frames = []
    scale_range = float(np.ptp(systems.b.scale))
    for (method, crossed), user_sums in zip(systems.tasks, results, strict=True):
        if systems.b.feedback == "clicks":
            means = {NDCG: user_sums["ndcg"].sum() / max(user_sums["lists"].sum(), 1)}
        else:
            means = compute_error_metrics(user_sums, scale_range)
        for level in [crossed] if method in ALIGNERS else systems.levels:
            keys = {"method": method, "crossed": level}
            rows += [keys | {"metric": metric, "value": value} for metric, value in means.items()]
            user_frames.append(pd.DataFrame(keys | {"user_id": systems.test.users.ids} | user_sums))
    return Result(
        {"alignment_metrics": pd.DataFrame(rows), "alignment_user_metrics": pd.concat(user_frames)},
        summary={
            "users in common": len(systems.linkable) + len(systems.test.users),
            "held-out users": len(systems.test.users),
            "held-out ratings": len(systems.test),
        },
    )


def _build_metadata(study: Study, artifacts: list[Artifact]) -> dict[str, Any]:
    (artifact,) = artifacts
    metric = get_main_metric(study.feedback)
    rows = artifact.read_table("alignment_metrics")
    rows = rows[rows["metric"] == metric]
    curves = rows.pivot(index="crossed", columns="method", values="value").reset_index()
    return get_summary(artifact) | {metric: format_table(curves)}


ASSET = Asset(
    alignment_metrics,
    "studies",
    (Step.ALIGNMENT,),
    deps=("ratings",),
    metadata=_build_metadata,
    enabled=lambda settings: settings.full or settings.align_with is not None,
)
