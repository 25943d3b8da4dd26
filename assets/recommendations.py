"""Top-N lists and item vectors from the method that recommends, one partition at a time."""

from dataclasses import replace
from functools import partial

import numpy as np

from tastemap.assets.context.asset import Asset
from tastemap.assets.context.list_writer import ListWriter
from tastemap.assets.context.study import Study
from tastemap.assets.context.tables import encode_vectors
from tastemap.assets.embeddings import ensure_embeddings
from tastemap.assets.extended_fit import ensure_extended_fit
from tastemap.assets.served import resolve_served_method
from tastemap.errors import CannotFitHere
from tastemap.inference.new_items import get_new_items
from tastemap.inference.rules import Rules
from tastemap.persistence import archive
from tastemap.plugins.errors import wrap_plugin_errors
from tastemap.ratings.submatrix import ALL
from tastemap.warehouse.baseline import RULES_FILE
from tastemap.warehouse.inbox.storage import load_log
from tastemap.warehouse.models import SPACE_FILE
from tastemap.warehouse.serving import (
    StoredLists,
    hash_descriptions,
    load_model_with_rules,
    use_stored_space,
)
from tastemap.warehouse.store.artifacts import Artifact, CacheKey, Draft, Result, Step, hash_json
from tastemap.warehouse.store.history import LISTS
from tastemap.warehouse.store.inputs import (
    INPUT,
    get_input_state,
    list_model_files,
)

MAX_PARTIAL_GROWTH = 0.005
"""Until the inbox has added this fraction of the ratings, only its users get new lists."""


def recommendations(study: Study, genres: list[str]) -> None:
    """Every user's best items with their reasons, under the data set's rules."""
    ensure_recommendations(study)


def ensure_recommendations(study: Study) -> Artifact | None:
    method = resolve_served_method(study)
    if method is None:
        return None
    # An existing fit is used as it is, because the inbox may have updated it.
    (fit,) = study.manifest.get_artifacts(Step.EMBEDDINGS, ALL, method) or ensure_embeddings(
        study, [ALL], [method]
    )

    rules = study.settings.build_rules(study.home)
    with wrap_plugin_errors(method):
        extended_fit = ensure_extended_fit(study, fit)
        fits = [fit, extended_fit] if extended_fit else [fit]
        cache_key = study.build_cache_key(LISTS, "top_n", "recommend_with", "test_input", uses=fits)
        # As a variant, changed rules or items leave earlier lists valid until they are replaced.
        variant = hash_json([study.manifest.artifacts[INPUT].key, repr(rules)])
        cache_key = replace(cache_key, variant=variant)
        build = partial(_build_result, study, cache_key, fit, extended_fit, rules)
        return study.ensure_drafted(cache_key, build)


def _build_result(
    study: Study,
    cache_key: CacheKey,
    fit: Artifact,
    extended_fit: Artifact | None,
    rules: Rules,
    draft: Draft,
) -> Result:
    method = fit.slot.method
    if reason := study.plugins.missing.get(method):
        raise CannotFitHere(f"{reason} To serve another, set recommend_with in tastemap.toml.")
    model = load_model_with_rules(study.manifest, method, rules, study.ratings)
    items_hash = archive.compute_hash(model.method.rankable_items)
    basis = replace(cache_key, upstream_keys=(fit.original_key, items_hash)).digest
    files = list_model_files(study.manifest, fit)
    state = StoredLists(method, hash_descriptions(model.ratings.catalogue), basis, files, files)
    previous, changed_users = _find_renewable_lists(study, state)
    if previous:
        use_stored_space(model, previous)
        state = state._replace(renewed_files=previous.get_state(StoredLists).renewed_files)
    writer = ListWriter(study, model, extended_fit, draft, previous, changed_users)
    list_counts, listed_count = writer.write_partitions()

    if new_items := get_new_items(model.method):
        draft.write_file(SPACE_FILE, archive.dumps(new_items.space))
    top_items = [
        {"item": model.recommender.items.titles[item], "lists": int(list_counts[item])}
        for item in np.argsort(-list_counts, kind="stable")[:10]
        if list_counts[item]
    ]
    item_vectors = model.method.item_coordinates()
    user_count = model.ratings.user_count + (extended_fit.summary["users"] if extended_fit else 0)
    return Result(
        {
            "item_embeddings": {
                "method": [method] * len(item_vectors),
                "item_id": model.ratings.items.ids,
                "vector": encode_vectors(item_vectors),
            },
        },
        {RULES_FILE: archive.dumps(rules)},
        summary={
            "method": method,
            "users": user_count,
            "users with nothing left to recommend": user_count - listed_count,
            "items in a list": int(np.count_nonzero(list_counts)),
            "most recommended": top_items,
        },
        state=state._replace(training_users=model.ratings.user_count),
        replaces=previous.original_key if previous else None,
    )


def _find_renewable_lists(study: Study, state: StoredLists) -> tuple[Artifact | None, list[str]]:
    """Return the published lists if only some users need new ones, and the ids of those users."""
    previous = study.manifest.published.get(LISTS)
    if previous is None or not previous.is_complete:
        return None, []
    previous_state = previous.get_state(StoredLists)
    is_same_model = (previous_state.basis, previous_state.catalogue) == (
        state.basis,
        state.catalogue,
    )
    if not (is_same_model and set(previous_state.files) < set(state.files)):
        return None, []
    rows = load_log(study.manifest).select_files(state.files).rows
    added_count = np.count_nonzero(~rows["file"].isin(previous_state.renewed_files))
    if added_count > MAX_PARTIAL_GROWTH * get_input_state(study.manifest).total_ratings:
        return None, []
    return previous, rows["user_id"][~rows["file"].isin(previous_state.files)].unique().tolist()


ASSET = Asset(
    recommendations,
    "results",
    (Step.RECOMMENDATIONS,),
    deps=("ratings", "items", "embeddings", "served"),
)
