"""Every asset, in execution order."""

from collections.abc import Collection
from dataclasses import replace

from tastemap.assets import (
    alignment,
    arrivals,
    backtests,
    comparisons,
    database_export,
    diagnostics,
    embeddings,
    findings,
    items,
    leaderboard,
    metrics,
    neighbors,
    ratings,
    recommendations,
    report,
    served,
    similar_items,
    submatrices,
    sweeps,
    warehouse,
)
from tastemap.assets.context.asset import Asset
from tastemap.assets.context.study import Study

ASSETS = [
    ratings.ASSET,
    items.ASSET,
    submatrices.ASSET,
    embeddings.ASSET,
    neighbors.ASSET,
    metrics.ASSET,
    comparisons.ASSET,
    leaderboard.ASSET,
    backtests.ASSET,
    served.ASSET,
    recommendations.ASSET,
    similar_items.ASSET,
    diagnostics.ASSET,
    sweeps.ASSET,
    alignment.ASSET,
    arrivals.ASSET,
    findings.ASSET,
    report.ASSET,
]


def list_assets(studies: Collection[Study]) -> list[Asset]:
    """Return the assets of any of `studies`, with `embeddings` once for each method."""
    methods = dict.fromkeys(method for study in studies for method in study.all_methods)
    assets: list[Asset] = []
    for asset in ASSETS:
        if asset is embeddings.ASSET:
            assets += [replace(asset, method=method) for method in sorted(methods)]
        elif any(asset.enabled(study.settings) or asset.get_artifacts(study) for study in studies):
            assets.append(asset)
    assets.append(replace(warehouse.ASSET, deps=tuple(asset.family for asset in ASSETS)))
    if any(database_export.ASSET.enabled(study.settings) for study in studies):
        assets.append(database_export.ASSET)
    return assets
