"""Each item's nearest items, by the method that recommends, and its complements."""

import logging
from dataclasses import replace

from tastemap._utils.progress import log_stage
from tastemap.assets.context.asset import Asset
from tastemap.assets.context.list_tables import build_related_rows
from tastemap.assets.context.study import Study
from tastemap.assets.recommendations import ensure_recommendations
from tastemap.warehouse.serving import StoredLists, load_model_with_rules
from tastemap.warehouse.store.artifacts import Result, Slot, Step

logger = logging.getLogger(__name__)

MAX_PAIRS = 50_000**2
"""The default limit on item comparisons. Beyond it, only the most rated items get a list."""


def similar_items(study: Study, genres: list[str]) -> None:
    """Every item's most similar items and, for a log, its complements, under the same rules."""
    lists = ensure_recommendations(study)
    if lists is None:
        return

    @log_stage("Finding similar items")
    def build_result() -> Result:
        method = lists.get_state(StoredLists).method
        model = load_model_with_rules(
            study.manifest, method, study.settings.build_rules(study.home), study.ratings
        )
        item_count = len(model.method.rankable_items)
        covered_count = min(study.settings.similar_for or MAX_PAIRS // item_count, item_count)
        if covered_count < item_count and not study.settings.similar_for:
            logger.info(
                f"similar_items covers the {covered_count:,} most rated of {item_count:,} items. "
                "For more, set similar_for."
            )
        size = study.settings.top_n, covered_count
        tables = {"similar_items": build_related_rows(model.recommender, "similar", *size)}
        if model.ratings.feedback == "clicks":
            tables["bought_together"] = build_related_rows(
                model.recommender, "bought_together", *size
            )
        return Result(tables, summary={"method": method, "items": covered_count})

    cache_key = study.build_cache_key(Slot(Step.SIMILAR_ITEMS), "similar_for")
    # It is kept while the inbox renews only some users' lists.
    study.ensure_artifact(replace(cache_key, upstream_keys=(lists.original_key,)), build_result)


ASSET = Asset(
    similar_items,
    "results",
    (Step.SIMILAR_ITEMS,),
    deps=("ratings", "items", "embeddings", "recommendations"),
)
