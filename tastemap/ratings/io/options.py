"""The options that override inference when a source is read."""

import re
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationInfo, field_validator

from tastemap._utils.options import Options

DateOrder = Literal["day-first", "month-first"]
DecimalMark = Literal["point", "comma"]


def _build_field(description: str, default: object = None) -> Any:
    return Field(default=default, description=description)


class ReadOptions(Options):
    """Whatever is left unset is inferred. A column is a name, or a number from 1."""

    user_column: str | None = _build_field("The column of user ids: a name or number.")
    item_column: str | None = _build_field("The column of item ids: a name or number.")
    rating_column: str | None = _build_field("The column of ratings, or 'none'.")
    feedback: Literal["ratings", "clicks"] | None = _build_field("What the rows are.")
    event_column: str | None = _build_field(
        "The column of kinds of event, such as view, or 'none'."
    )
    event_weights: dict[str, float] | None = _build_field(
        "Each kind's weight, as in view=1,cart=3."
    )
    count_column: str | None = _build_field("The column of counts, such as plays, or 'none'.")
    session_column: str | None = _build_field(
        "The column of session, order or invoice ids, or 'none'."
    )
    status_column: str | None = _build_field("The column of order statuses, or 'none'.")
    repeats: bool = _build_field("Whether a list may hold what its user has had before.", False)
    ignore_items: tuple[str, ...] = _build_field(
        "An item id to leave out of training and lists.", ()
    )
    detect_fees: bool = _build_field("Whether to leave out fee lines, such as shipping.", True)
    k_core: Annotated[int, Field(ge=1)] | None = _build_field(
        "Keep only users with this many items, and items with this many users."
    )
    time_column: str | None = _build_field("The column of times, or 'none'.")
    title_column: str | None = _build_field("The column of item titles, or 'none'.")
    genre_column: str | None = _build_field("The column of genres, or 'none'.")
    text_columns: tuple[str, ...] = _build_field(
        "A column of the items table that describes each item in words, or 'none'.", ()
    )
    embedding_column: str | None = _build_field(
        "The column of the items table that holds a vector from a text or image model."
    )
    items_id_column: str | None = _build_field("The column of ids in the items file.")
    table: str | None = _build_field(
        "The sheet, table, or file in a directory or archive, to read."
    )
    query: str | None = _build_field("SQL that selects the rows from the database or the files.")
    items_table: str | None = _build_field(
        "The sheet, table or file of titles and genres, or 'none'."
    )
    layout: Literal["long", "wide"] | None = _build_field(
        "A row for each rating, or for each user."
    )
    header: Literal["yes", "no"] | None = _build_field("Whether the first row names the columns.")
    not_rated: tuple[Annotated[float | str, Field(union_mode="left_to_right")], ...] = _build_field(
        "A value that means 'not rated'.", ()
    )
    real_rating: tuple[float, ...] = _build_field("A value that looks stray, but is a rating.", ())
    scale: tuple[float, float] | None = _build_field(
        "The lowest and the highest rating, such as 1,5."
    )
    liked_from: float | None = _build_field("The least rating that counts as liked.")
    date_order: DateOrder | None = _build_field("How to read 01/02/2024.")
    decimal: DecimalMark | None = _build_field("The decimal mark in 1,250.")
    encoding: str | None = _build_field("The text encoding, such as cp1252.")

    def for_companion(self, history: bool = False) -> ReadOptions:
        """Return the options that carry over to a test file, an inbox file or a user's history.

        Those that locate the table do not. A history comes from another site, so it shares fewer.
        """
        values = self.dump_non_defaults(ReadOptions)
        excluded = {"table", "query", "items_table", "header", "scale", "liked_from", "feedback"}
        excluded.add("k_core")
        if history:
            excluded |= {"user_column", "layout", "encoding"}
            excluded |= {name for name, value in values.items() if str(value).isdecimal()}
        return ReadOptions(**{name: values[name] for name in values.keys() - excluded})

    def for_items(self) -> ReadOptions:
        """Return the options that locate and open the items table."""
        return ReadOptions(table=self.items_table, items_table="none", encoding=self.encoding)

    def without_items(self) -> ReadOptions:
        """Return these options without the search for an items table beside the ratings."""
        return self.model_copy(update={"items_table": "none"})

    @field_validator("*", mode="before")
    @classmethod
    def _parse_shorthand(cls, value: object, info: ValidationInfo) -> object:
        name = str(info.field_name)
        is_list = name in ("not_rated", "real_rating", "ignore_items", "text_columns")
        if is_list and isinstance(value, int | float | str):
            value = (value,)
        if name == "ignore_items" and isinstance(value, list | tuple | set):
            return sorted(set(map(str, value)))
        if name == "text_columns" and isinstance(value, list | tuple):
            return list(map(str, value))
        if name == "scale" and isinstance(value, str):
            return re.split(r"\s*(?:,|\.\.|:|to|(?<=\d)-)\s*|\s+", value.strip("[]() "))
        if name == "event_weights" and isinstance(value, str):
            pairs = [re.split("[=:]", pair) for pair in re.split("[,;]", value.strip("{} "))]
            if any(len(pair) != 2 for pair in pairs):
                raise ValueError("Write event_weights as in view=1,cart=3,purchase=5.")
            return {kind.strip(" '\""): weight for kind, weight in pairs}
        return str(value) if name.endswith(("column", "table")) and type(value) is int else value

    @field_validator("scale")
    @classmethod
    def _validate_scale(cls, scale: tuple[float, float] | None) -> tuple[float, float] | None:
        if scale and scale[0] >= scale[1]:
            raise ValueError("scale is the lowest rating and then the highest, such as 1,5.")
        return scale
