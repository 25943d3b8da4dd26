"""Request and response schemas, for validation and for OpenAPI."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictInt, StrictStr, field_validator

from tastemap.inference.recommender import MAX_OFFSET, Relation
from tastemap.inference.repeats import Repeats

MAX_BODY_BYTES = 2_000_000
MAX_N = 1_000
MAX_HISTORY_LENGTH = 5_000
MAX_CONDITIONS = 50
MAX_EVENTS = 5_000
MAX_EVENT_ID_LENGTH = 256
MAX_TEXT_LENGTH = 1_000

Text = Annotated[StrictStr, Field(max_length=MAX_TEXT_LENGTH)]
Id = Text | StrictInt
Rating = Annotated[float, Field(strict=True)]
Cell = Text | bool | int | float | None
Operand = Cell | list[Cell]
Operator = Literal["=", "!=", "<", "<=", ">", ">="]
TextConditions = Annotated[list[Text], Field(max_length=MAX_CONDITIONS)]
Conditions = Annotated[
    dict[Text, Operand | dict[Operator, Operand]], Field(max_length=MAX_CONDITIONS)
]
Diversity = Annotated[
    float | None, Field(ge=0, le=1, description="Trades accuracy for variety, from 0 to 1.")
]
Offset = Annotated[
    int, Field(ge=0, le=MAX_OFFSET, description="How many items to skip, for a later page.")
]
RepeatsOption = Annotated[
    Repeats | None,
    Field(description="Whether to include what a user has had; `unpurchased`: if not bought."),
]
CART_DESCRIPTION = "The items in the cart. The list omits them."


class StrictModel(BaseModel):
    """Rejects unknown fields, so that a mistyped name cannot silently drop a filter."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class HealthQuery(BaseModel):
    dataset: Text | None = Field(None, description="By default, every data set.")


class ListRequest(StrictModel):
    dataset: Text | None = Field(None, description="Needed if the home has several.")
    n: int = Field(10, ge=1, le=MAX_N, description="How many results.")


class SearchQuery(ListRequest):
    search: Text = Field("", description="Words of a title, possibly mistyped, or an id.")


class FilteredQuery(ListRequest):
    genre: list[Text] | None = Field(None, description="Only items with one of these genres.")
    exclude: list[Text] | None = Field(None, description="Leave out these items.")
    only: list[Text] | None = Field(None, description="Choose among these items alone.")
    where: TextConditions | None = Field(None, description="Such as `in_stock=true` or `price<20`.")


class SimilarQuery(FilteredQuery):
    item: Text = Field(description="An id or a title.")
    relation: Relation = Field("similar", description="Alternatives, or complements.")
    offset: Offset = 0


class AudienceQuery(ListRequest):
    item: Text = Field(description="An id or a title.")
    repeats: RepeatsOption = None


class RecommendQuery(FilteredQuery):
    user: Text | None = Field(None, description="Leave it out for an anonymous visitor.")
    history: list[Text] | None = Field(
        None, max_length=MAX_HISTORY_LENGTH, description="The items of this visit, oldest first."
    )
    cart: list[Text] | None = Field(
        None, max_length=MAX_HISTORY_LENGTH, description=CART_DESCRIPTION
    )
    repeats: RepeatsOption = None
    offset: Offset = 0
    diversity: Diversity = None


class Event(StrictModel):
    item_id: Id
    rating: Rating | None = None
    rated_at: datetime | None = None


class RecommendBody(ListRequest):
    user: Id | None = Field(None, description="Leave it out for an anonymous visitor.")
    history: list[Id] | dict[Text, Rating] | list[Event] | None = Field(
        None,
        description=f"Up to {MAX_HISTORY_LENGTH:,} items, alone or with their ratings or counts. "
        "A list is in chronological order.",
    )
    cart: list[Id] | Id | None = Field(None, description=CART_DESCRIPTION)
    repeats: RepeatsOption = None
    offset: Offset = 0
    genre: list[Text] | Text | None = Field(None, description="Only items with one of these.")
    exclude: list[Id] | Id | None = Field(None, description="Leave out these items.")
    only: list[Id] | Id | None = Field(None, description="Choose among these items alone.")
    where: Conditions | TextConditions | Text | None = Field(
        None,
        description="Conditions on the columns of the items table.",
        examples=[{"in_stock": True, "price": {"<": 20}}],
    )
    diversity: Diversity = None

    @field_validator("history", "cart", mode="before")
    @classmethod
    def _check_length(cls, items: Any) -> Any:
        if isinstance(items, list | dict) and len(items) > MAX_HISTORY_LENGTH:
            raise ValueError(
                f"it has {len(items):,} items, and the limit is {MAX_HISTORY_LENGTH:,}"
            )
        return items


EventId = Annotated[StrictStr, Field(max_length=MAX_EVENT_ID_LENGTH)] | StrictInt
Amount = Annotated[float, Field(strict=True, ge=-1e15, le=1e15)]


class PostedEvent(StrictModel):
    event_id: EventId = Field(description="Unique in the data set. A retry must repeat it.")
    user_id: EventId
    item_id: EventId
    event: EventId | None = Field(None, description="Such as view, cart, purchase or refund.")
    rating: Rating | None = None
    count: Amount | None = Field(None, description="The quantity; negative for a return.")
    rated_at: Text | Rating | None = Field(None, description="ISO 8601, or Unix time.")
    session_id: EventId | None = None
    request_id: EventId | None = Field(None, description="That of the list that led to the event.")
    revenue: Amount | None = Field(None, description="The total for this event.")


class EventsBody(StrictModel):
    dataset: Text | None = Field(None, description="Needed if the home has several.")
    events: list[PostedEvent] = Field(max_length=MAX_EVENTS, fail_fast=True)


class EventCounts(BaseModel):
    accepted: int = Field(description="New events, which are now stored durably.")
    duplicate: int = Field(description="Events whose `event_id` was already stored.")
    erased: int = Field(description="Events of erased users, which are discarded.")


class Item(BaseModel):
    item_id: str
    title: str = Field(description="The id, where the item has no title.")


class ScoredItem(Item):
    score: float = Field(description="Higher is better; comparable within one list.")


class RecommendedItem(ScoredItem):
    predicted_rating: float | None
    low: float | None = Field(description="With `high`, a 90% interval for the rating.")
    high: float | None
    because: list[str] | None = Field(description="The titles that contributed most.")
    reason: str | None = Field(description="A phrase to show beside the item.")


class ModelResponse(BaseModel):
    dataset: str
    version: str = Field(description="Changes with the model, the rules and the items table.")


class RecordedResponse(ModelResponse):
    request_id: str | None = Field(description="The impression's id; null without `--record`.")


class Items(ModelResponse):
    items: list[Item]
    total: int = Field(description="The number of matches, including those past `n`.")


class SimilarItems(RecordedResponse):
    items: list[ScoredItem]
    method: str
    notes: list[str] = Field(description="What was ignored.")


class ScoredUser(BaseModel):
    user_id: str
    score: float = Field(description="Higher is more likely; comparable across users.")


class Audience(ModelResponse):
    users: list[ScoredUser]
    method: str
    notes: list[str] = Field(description="Why the list is empty, if a rule excludes the item.")


class Recommendations(RecordedResponse):
    items: list[RecommendedItem]
    method: str = Field(description="The method that made this list.")
    known_user: bool
    fallback: Literal["popular", "trending"] | None = Field(
        description="The list that was given because nothing is known of this visitor."
    )
    notes: list[str] = Field(description="What was ignored or replaced, as text.")


class ModelHealth(BaseModel):
    dataset: str
    method: str
    version: str
    trained_at: datetime = Field(description="When the model was fitted or last updated.")
    age_seconds: float
    newest_event_at: datetime | None = Field(description="Of the model's data, if it has times.")
    newest_event_age_seconds: float | None
    feedback: Literal["ratings", "clicks"]
    scale: tuple[float, float] | None
    diversity: float = Field(description="The default for requests that give none.")
    users: int
    items: int


class Health(BaseModel):
    status: Literal["ok", "stale"] = Field(description="`stale`: an update failed or was blocked.")
    version: str = Field(description="Of the model, or of all models together.")
    age_seconds: float = Field(description="Of the oldest model.")
    newest_event_age_seconds: float | None = Field(description="The greatest of the data sets'.")
    datasets: list[ModelHealth]
    problems: dict[str, str] = Field(description="The cause of `stale`, by data set.")


class Error(BaseModel):
    detail: str = Field(description="The cause, as text.")
