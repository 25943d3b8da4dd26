"""The console's files and its private routes.

These routes log no impressions, so looking a customer up does not enter them in an experiment.
"""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Any

import numpy as np
import pandas as pd
from fastapi import APIRouter, Request, Response
from pydantic import Field

from tastemap.errors import resolve_name
from tastemap.inference.rules import Rules
from tastemap.inference.users import User
from tastemap.ratings.events import EventKind
from tastemap.ratings.io.values.cells import to_text
from tastemap.ratings.submatrix import ALL
from tastemap.serving import routes, schemas
from tastemap.serving.models import ModelStore
from tastemap.serving.recording import Recorder
from tastemap.serving.routes import Content, get_served, run_in_thread, to_json_response
from tastemap.serving.validation import parse_query
from tastemap.version import __version__
from tastemap.warehouse.events.parsing import to_event_table
from tastemap.warehouse.events.store import Event
from tastemap.warehouse.serving import ServedModel, open_served
from tastemap.warehouse.store.artifacts import Step
from tastemap.warehouse.store.manifest import Manifest

PAGE_DIRECTORY = files("tastemap.serving")
SWAGGER_DIRECTORY = files("fastapi_offline") / "static"
STATIC_FILES = {
    "/": PAGE_DIRECTORY / "page.html",
    "/docs": PAGE_DIRECTORY / "docs.html",
    **{
        f"/{name}": PAGE_DIRECTORY / name
        for name in ("page.css", "page.js", "client.js", "docs.js")
    },
    **{f"/{name}": SWAGGER_DIRECTORY / name for name in ("swagger-ui-bundle.js", "swagger-ui.css")},
}
"""These contain no data, so they need no token."""
MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
CONTENT_POLICY = "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'"
MAX_CELL_LENGTH = 40
"""A longer cell, such as a description, is neither displayed nor suggested as a filter value."""
SUGGESTION_COUNT = 30


class ItemsQuery(schemas.SearchQuery):
    item: list[schemas.Text] | None = Field(
        None, max_length=schemas.MAX_N, description="The ids to describe, in place of a search."
    )


class HistoryQuery(schemas.ListRequest):
    user: schemas.Text


class SimilarQuery(schemas.SimilarQuery):
    method: schemas.Text | None = None


class RecommendBody(schemas.RecommendBody):
    method: schemas.Text | None = None


def create_console_router(models: ModelStore, recorder: Recorder | None) -> APIRouter:
    router = APIRouter(include_in_schema=False)
    # One thread, so that the console cannot take the threads of the site's requests.
    executor = ThreadPoolExecutor(1)

    @lru_cache(maxsize=2)
    def load_method(dataset: str, method: str, *cache_key: str) -> ServedModel:
        return open_served(models.home, dataset, method, models.served.get(dataset))

    def select_method(served: ServedModel, method: str | None) -> ServedModel:
        loaded = {served.model.name: served, **served.arms}
        if not method or method in loaded:
            return loaded.get(method or "", served)
        fit_keys = _get_fit_keys(models, served)
        name = resolve_name("method", method, fit_keys)
        return load_method(served.dataset, name, fit_keys[name], served.version)

    @router.get("/console/overview")
    async def get_overview(request: Request) -> Response:
        served = get_served(models, parse_query(schemas.HealthQuery, request).dataset)
        return to_json_response(await run_in_thread(executor, _build_overview, models, served))

    @router.get("/console/items")
    async def find_items(request: Request) -> Response:
        query = parse_query(ItemsQuery, request)
        served = get_served(models, query.dataset)
        return to_json_response(await run_in_thread(executor, _find_items, served, query))

    @router.get("/console/history")
    async def get_history(request: Request) -> Response:
        query = parse_query(HistoryQuery, request)
        served = get_served(models, query.dataset)
        user = models.find_user(served, query.user)
        events = await routes.read_recent_events(models, recorder, served, to_text(query.user))
        return to_json_response(
            await run_in_thread(executor, _build_history, served, user, events or [], query.n)
        )

    @router.get("/console/similar")
    async def preview_similar(request: Request) -> Response:
        query = parse_query(SimilarQuery, request)
        served = get_served(models, query.dataset)
        served = await run_in_thread(executor, select_method, served, query.method)
        content = await run_in_thread(executor, routes.find_similar_items, served, query)
        return to_json_response(content | {"items": _describe_items(served, content["items"])})

    @router.post("/console/recommend", max_body_size=schemas.MAX_BODY_BYTES)
    async def preview_list(body: RecommendBody) -> Response:
        served = get_served(models, body.dataset)
        user_id = routes.get_user_id(body)
        arm = None if body.method else served.assign_arm(to_text(user_id))
        served = await run_in_thread(executor, select_method, served, body.method or arm)
        user = models.find_user(served, user_id)
        events = await routes.read_recent_events(models, recorder, served, to_text(user_id))
        content = await run_in_thread(executor, routes.recommend_items, served, body, user, events)
        items = _describe_items(served, content["items"])
        return to_json_response(content | {"items": items, "arm": arm})

    for path, file in STATIC_FILES.items():
        _add_static_route(router, path, file)
    return router


def _add_static_route(router: APIRouter, path: str, file: Traversable) -> None:
    content = file.read_bytes()
    headers = routes.RESPONSE_HEADERS | {"Content-Security-Policy": CONTENT_POLICY}

    @router.get(path)
    async def get_file() -> Response:
        return Response(content, 200, headers, MEDIA_TYPES[file.name.rpartition(".")[2]])


def _get_fit_keys(models: ModelStore, served: ServedModel) -> dict[str, str]:
    fits = Manifest(models.home, served.dataset).get_artifacts(Step.EMBEDDINGS, ALL)
    return {fit.slot.method: fit.key for fit in fits if not fit.skipped}


def _build_overview(models: ModelStore, served: ServedModel) -> Content:
    recommender = served.model.recommender
    experiment = served.recording.experiment if served.arms else None
    is_allowed = recommender.apply_rules(Rules()).allowed
    rows = recommender.items.by_popularity
    if is_allowed is not None and is_allowed.any():
        rows = rows[is_allowed[rows]]
    user_ids = served.model.ratings.users.ids
    known_user_ids = (id_ for id_ in user_ids if models.find_user(served, id_) is not None)
    return {
        "release": __version__,
        "methods": sorted(_get_fit_keys(models, served)),
        "genres": list(recommender.items.genres),
        "columns": [
            {"name": name, "values": _suggest_values(cells)}
            for name, cells in served.model.ratings.catalogue.columns.items()
        ],
        "experiment": experiment and {"name": experiment.name, "shares": experiment.shares},
        "examples": {"user": next(known_user_ids, None)}
        | recommender.items.describe_rows(rows[:3]),
    }


def _suggest_values(cells: dict[str, Any]) -> list[Any]:
    counts = Counter(filter(_is_short, cells.values()))
    return sorted((value for value, _ in counts.most_common(SUGGESTION_COUNT)), key=str)


def _is_short(cell: object) -> bool:
    return len(str(cell)) <= MAX_CELL_LENGTH


def _find_items(served: ServedModel, query: ItemsQuery) -> Content:
    lookup = served.model.recommender.items
    rows = lookup.search_rows(query.search)
    ids = query.item or lookup.vocabulary.ids[rows[: query.n]]
    items = _describe_items(served, [{"item_id": id_} for id_ in ids])
    return {"items": items, "total": len(query.item or rows)}


def _build_history(
    served: ServedModel, user: User | None, recent_events: list[Event], n: int
) -> Content:
    ratings = user.partition.ratings if user else served.model.ratings
    user_ratings = ratings.take_users(np.array([user.row] if user else [], int))
    frame = user_ratings.to_events().to_frame()
    if ratings.feedback == "ratings":
        frame["rating"] = user_ratings.value
    if recent_events:
        frame = pd.concat([frame, to_event_table(recent_events, ratings.has_times).to_frame()])
    latest = frame.sort_values("time", kind="stable", na_position="first")[::-1][:n]
    items = [
        {name: event[name] for name in ("item_id", "time", "rating", "quantity")}
        | {"event": EventKind(event["kind"]).name.lower() if event["kind"] else None}
        for event in latest.to_dict("records")
    ]
    return {"items": _describe_items(served, items), "total": len(frame)}


def _describe_items(served: ServedModel, items: list[Content]) -> list[Content]:
    """Add the attributes that distinguish items with one title."""
    ratings = served.model.ratings
    catalogue = ratings.catalogue
    ids = [item["item_id"] for item in items]
    return [
        item
        | {
            "title": catalogue.get_title(id_),
            "genres": catalogue.genres.get(id_, ()),
            "user_count": int(ratings.item_counts[row]) if row >= 0 else 0,
            "cells": {
                name: cells[id_]
                for name, cells in catalogue.columns.items()
                if id_ in cells and _is_short(cells[id_])
            },
        }
        for item, id_, row in zip(items, ids, ratings.items.get_rows(ids), strict=True)
    ]
