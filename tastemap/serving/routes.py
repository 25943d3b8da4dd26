"""The HTTP routes.

Only the lookup of a stored list runs in the event loop, since it costs less than a thread switch.
Work that grows with the catalogue or the request runs in a thread, so that it blocks no other.
"""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pandas as pd
from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic_core import to_json

from tastemap.errors import TastemapError, make_unknown_name_error
from tastemap.evaluation.windows import to_datetime
from tastemap.inference.histories import History
from tastemap.inference.item_lookup import to_list
from tastemap.inference.recommender import FindErased, describe_unknown_items
from tastemap.inference.rules import Rules
from tastemap.inference.users import User
from tastemap.ratings.io.values.cells import to_text
from tastemap.serving import schemas
from tastemap.serving.executor import SerializingExecutor
from tastemap.serving.metrics import Metrics, list_gauges
from tastemap.serving.models import ModelStore
from tastemap.serving.recording import Recorder
from tastemap.serving.validation import describe_query, parse_query, reject_repeated_keys
from tastemap.warehouse.events.parsing import to_event_table
from tastemap.warehouse.events.store import Event
from tastemap.warehouse.serving import ServedModel
from tastemap.warehouse.store.artifacts import hash_json
from tastemap.warehouse.store.blocked import read_blocked_publish

RESPONSE_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

RecommendRequest = schemas.RecommendQuery | schemas.RecommendBody
Content = dict[str, Any]


def add_routes(
    router: APIRouter, models: ModelStore, metrics: Metrics, recorder: Recorder | None
) -> None:
    # Searches and audiences have their own threads, so that they cannot delay recommendations.
    model_executor = SerializingExecutor()
    search_executor = ThreadPoolExecutor(1)
    audience_executor = ThreadPoolExecutor(1)

    async def respond_with_list(request: RecommendRequest) -> Response:
        served = get_served(models, request.dataset)
        user_id = get_user_id(request)
        recorded_id = to_text(user_id)  # as the reader spells it
        arm = served.assign_arm(recorded_id)
        served = served.arms[arm] if arm else served
        user = models.find_user(served, user_id)
        events = await read_recent_events(models, recorder, served, recorded_id)
        if not events and _is_stored_list(served, request, user):
            content = recommend_items(served, request, user, events)
        else:
            content = await run_in_thread(
                model_executor, recommend_items, served, request, user, events
            )
        metrics.increment("lists", "fallback" if content["fallback"] else "personal")
        content["request_id"] = recorder and recorder.log_impression(
            served, "recommend", content, request.offset, recorded_id, arm
        )
        return to_json_response(content)

    # The names of the route functions are the operation ids in OpenAPI.
    @router.get(
        "/recommend",
        response_model=schemas.Recommendations,
        openapi_extra=describe_query(schemas.RecommendQuery),
    )
    async def recommend(request: Request) -> Response:
        """Recommend items for a user. An unknown or anonymous user gets popular items."""
        return await respond_with_list(parse_query(schemas.RecommendQuery, request))

    # The middleware checks Content-Length, and max_body_size covers chunked bodies.
    @router.post(
        "/recommend", response_model=schemas.Recommendations, max_body_size=schemas.MAX_BODY_BYTES
    )
    async def recommend_with_history(body: schemas.RecommendBody, request: Request) -> Response:
        """Recommend items for a user, a history, a cart, or any combination of them."""
        reject_repeated_keys(await request.body())
        return await respond_with_list(body)

    @router.get(
        "/similar",
        response_model=schemas.SimilarItems,
        openapi_extra=describe_query(schemas.SimilarQuery),
    )
    async def similar(request: Request) -> Response:
        """Find the items that are most similar to one item, or most often bought with it."""
        query = parse_query(schemas.SimilarQuery, request)
        served = get_served(models, query.dataset)
        content = await run_in_thread(model_executor, find_similar_items, served, query)
        content["request_id"] = recorder and recorder.log_impression(
            served, "similar", content, query.offset
        )
        return to_json_response(content)

    @router.get(
        "/audience",
        response_model=schemas.Audience,
        openapi_extra=describe_query(schemas.AudienceQuery),
    )
    async def audience(request: Request) -> Response:
        """Find the users who are most likely to take an item next."""
        query = parse_query(schemas.AudienceQuery, request)
        served = get_served(models, query.dataset)
        find_erased = models.erased[served.dataset].find_in
        content = await run_in_thread(audience_executor, _find_audience, served, query, find_erased)
        return to_json_response(content)

    @router.get(
        "/items", response_model=schemas.Items, openapi_extra=describe_query(schemas.SearchQuery)
    )
    async def items(request: Request) -> Response:
        """Search the items by title."""
        query = parse_query(schemas.SearchQuery, request)
        served = get_served(models, query.dataset)
        return to_json_response(await run_in_thread(search_executor, _search_items, served, query))

    @router.get(
        "/health", response_model=schemas.Health, openapi_extra=describe_query(schemas.HealthQuery)
    )
    async def health(request: Request) -> Response:
        """Report each model's version and age, and why no newer one is served."""
        dataset = parse_query(schemas.HealthQuery, request).dataset
        return to_json_response(_get_health(models, dataset))

    @router.post(
        "/events", response_model=schemas.EventCounts, max_body_size=schemas.MAX_BODY_BYTES
    )
    async def events(body: schemas.EventsBody, dataset: str | None = None) -> Response:
        """Store a batch of events, all or none. The server must run with `--record`."""
        if recorder is None:
            raise HTTPException(404, "This server only reads. Start it with --record.")
        if dataset and body.dataset not in (None, dataset):
            raise TastemapError("The URL and the body name different data sets.")
        served = get_served(models, dataset or body.dataset)
        return to_json_response(await recorder.add_events(served, list(map(vars, body.events))))

    @router.get("/metrics", name="metrics", response_class=PlainTextResponse)
    async def get_metrics() -> Response:
        """Report the counters of all workers, in Prometheus's text format."""
        health = _get_health(models, None) if models.served else None
        gauges = list_gauges(health, recorder.get_waiting_counts() if recorder else {})
        return Response(metrics.render(gauges), 200, RESPONSE_HEADERS, CONTENT_TYPE_PLAIN_0_0_4)


async def read_recent_events(
    models: ModelStore, recorder: Recorder | None, served: ServedModel, user_id: str
) -> list[Event] | None:
    """Return the user's recorded events that `served` lacks, or None if the store has failed."""
    if recorder and user_id and not models.erased[served.dataset].find_in([user_id]):
        return await recorder.read_events(served, user_id)
    return []


async def run_in_thread[*Args, Result](
    executor: ThreadPoolExecutor, handler: Callable[[*Args], Result], *args: *Args
) -> Result:
    return await asyncio.get_running_loop().run_in_executor(executor, handler, *args)


def get_served(models: ModelStore, dataset: str | None) -> ServedModel:
    served = models.served
    problems = models.problems
    # A data set that failed to load counts too, so that no other is served in its place.
    names = served.keys() | problems.keys()
    if not names:
        raise HTTPException(503, "There are no results to serve any more.")
    if dataset is None:
        if len(names) > 1:
            raise TastemapError(f"Choose a data set with `dataset`: {', '.join(sorted(names))}.")
        (dataset,) = names
    if dataset in served:
        return served[dataset]
    if dataset in problems:
        raise HTTPException(503, problems[dataset])
    raise HTTPException(404, str(make_unknown_name_error("data set", dataset, names)))


def get_user_id(request: RecommendRequest) -> str:
    return "" if request.user is None else str(request.user)


def _is_stored_list(served: ServedModel, request: RecommendRequest, user: User | None) -> bool:
    if user is None or not request.model_fields_set <= {"dataset", "user", "n", "offset"}:
        return False
    selection = served.model.recommender.apply_rules(Rules())
    lists = user.partition.lists
    if lists is None or not selection.uses_stored_lists:
        return False
    return lists.find_entries(user.row, request.offset + request.n, selection.allowed) is not None


def recommend_items(
    served: ServedModel,
    request: RecommendRequest,
    user: User | None,
    events: Sequence[Event] | None,
) -> Content:
    recommender = served.model.recommender
    history: History | None
    cart: list[Any]
    if isinstance(request, schemas.RecommendQuery):
        history = request.history and recommender.items.split_names(request.history)
        cart = recommender.items.split_names(request.cart or ())
        rules = _parse_query_rules(served, request, request.diversity)
    else:
        history = _parse_body_history(request.history)
        cart = to_list(request.cart)
        rules = Rules.from_arguments(
            request.genre, request.exclude, request.only, request.where, request.diversity
        )
    selection = recommender.apply_rules(rules)
    listing = recommender.recommend(
        user,
        history,
        request.n,
        selection,
        cart=cart,
        repeats=request.repeats,
        offset=request.offset,
        events=to_event_table(events, served.model.ratings.has_times) if events else None,
    )
    notes = describe_unknown_items(selection.unknown) + listing.notes
    user_id = get_user_id(request)
    if user_id and user is None:
        notes.insert(0, f"User {user_id!r} is unknown, and counts as new.")
    if events is None:
        notes.append("The event store is unavailable, so recent events are omitted.")
    return _build_content(
        served,
        listing.columns,
        method=listing.fallback or served.model.name,
        known_user=user is not None,
        fallback=listing.fallback,
        notes=notes,
    )


def find_similar_items(served: ServedModel, query: schemas.SimilarQuery) -> Content:
    recommender = served.model.recommender
    item_row = _resolve_item(served, query.item)
    selection = recommender.apply_rules(_parse_query_rules(served, query))
    rows, scores = recommender.find_similar(
        item_row, query.n, selection, query.relation, query.offset
    )
    columns = recommender.items.describe_rows(rows) | {"score": scores}
    notes = describe_unknown_items(selection.unknown)
    return _build_content(served, columns, method=served.model.name, notes=notes)


def _find_audience(
    served: ServedModel, query: schemas.AudienceQuery, find_erased: FindErased
) -> Content:
    item_row = _resolve_item(served, query.item)
    result = served.model.recommender.recommend_users(item_row, query.n, query.repeats, find_erased)
    return _build_content(
        served, result.columns, "users", method=served.model.name, notes=result.notes
    )


def _resolve_item(served: ServedModel, item: str) -> int:
    try:
        return served.model.recommender.items.resolve_row(item)
    except TastemapError as error:
        raise HTTPException(404, str(error)) from None


def _search_items(served: ServedModel, query: schemas.SearchQuery) -> Content:
    lookup = served.model.recommender.items
    rows = lookup.search_rows(query.search)
    return _build_content(served, lookup.describe_rows(rows[: query.n]), total=len(rows))


def _parse_query_rules(
    served: ServedModel, query: schemas.FilteredQuery, diversity: float | None = None
) -> Rules:
    lookup = served.model.recommender.items
    exclude = query.exclude and lookup.split_names(query.exclude)
    only = query.only and lookup.split_names(query.only)
    return Rules.from_arguments(query.genre, exclude, only, query.where, diversity)


def _parse_body_history(history: Any) -> History | None:
    if isinstance(history, list) and history and isinstance(history[0], schemas.Event):
        return pd.DataFrame([event.model_dump(exclude_none=True) for event in history])
    return history or None


def _get_health(models: ModelStore, dataset: str | None) -> schemas.Health:
    if dataset or not models.served:
        selected = [get_served(models, dataset or None)]
    else:
        selected = list(models.served.values())
    statuses = [_get_model_health(served) for served in selected]
    problems = {name: text for name, text in models.problems.items() if dataset in (None, name)}
    for served in selected:
        if record := read_blocked_publish(models.home, served.dataset):
            problem = problems.get(served.dataset, "")
            problems[served.dataset] = f"{record.describe()}\n{problem}".rstrip()
    event_ages = [status.newest_event_age_seconds for status in statuses]
    versions = [status.version for status in statuses]
    return schemas.Health(
        status="stale" if problems else "ok",
        version=hash_json(versions)[:12] if len(versions) > 1 else versions[0],
        age_seconds=max(status.age_seconds for status in statuses),
        newest_event_age_seconds=max((age for age in event_ages if age is not None), default=None),
        datasets=statuses,
        problems=problems,
    )


def _get_model_health(served: ServedModel) -> schemas.ModelHealth:
    ratings = served.model.ratings
    newest_time = ratings.time_span[1]
    newest_event_at = (
        None if np.isnan(newest_time) else to_datetime(newest_time).replace(tzinfo=UTC)
    )
    return schemas.ModelHealth(
        dataset=served.dataset,
        method=served.model.name,
        version=served.version,
        trained_at=served.trained_at,
        age_seconds=_get_age_seconds(served.trained_at),
        newest_event_at=newest_event_at,
        newest_event_age_seconds=_get_age_seconds(newest_event_at) if newest_event_at else None,
        feedback=ratings.feedback,
        scale=None if ratings.rated is None else ratings.scale,
        diversity=served.model.recommender.rules.diversity or 0,
        users=served.model.recommender.users.user_count,
        items=len(ratings.items),
    )


def _get_age_seconds(time: datetime) -> float:
    return round((datetime.now(UTC) - time).total_seconds(), 1)


def _build_content(
    served: ServedModel, columns: Mapping[str, Any], key: str = "items", **fields: object
) -> Content:
    values = [
        column.tolist() if isinstance(column, np.ndarray) else column for column in columns.values()
    ]
    items = [dict(zip(columns, row, strict=True)) for row in zip(*values, strict=True)]
    return {key: items, "dataset": served.dataset, "version": served.version, **fields}


def to_json_response(content: object) -> Response:
    body = to_json(content, inf_nan_mode="null")
    return Response(body, 200, RESPONSE_HEADERS, "application/json")
