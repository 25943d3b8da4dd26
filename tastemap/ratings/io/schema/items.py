"""The roles in an items table: the id, the title, and genres in any of their layouts."""

import re
from typing import NamedTuple

from tastemap._utils.option_names import format_option
from tastemap.ratings.ids import Vocabulary
from tastemap.ratings.io.formats.table import RawTable
from tastemap.ratings.io.options import ReadOptions
from tastemap.ratings.io.schema.roles import RoleAssignment
from tastemap.ratings.io.values.cells import is_missing, quote_value
from tastemap.ratings.io.values.names import is_named_as, normalize_name
from tastemap.ratings.io.values.numbers import is_number, parse_number
from tastemap.ratings.io.values.times import is_time

# MovieLens 100K's u.item has no header: five columns, and then these flags.
_MOVIELENS_GENRES = (
    "unknown Action Adventure Animation Children's Comedy Crime Documentary Drama Fantasy "
    "Film-Noir Horror Musical Mystery Romance Sci-Fi Thriller War Western"
)
_FLAG_WORDS = {"t": 1, "yes": 1, "y": 1, "x": 1, "✓": 1, "✔": 1, "f": 0, "no": 0, "n": 0}
_NON_GENRE_FLAG = re.compile(
    r"(is|has)?(adult|video|active|available|instock|onsale|deleted|featured|published|visible)"
)
_MAX_ATTRIBUTE_COLUMNS = 200


class ItemsSchema(NamedTuple):
    id_column: int
    title_column: int | None
    genre_columns: list[int]
    """The columns that list genres."""
    flag_columns: dict[int, str]
    """The columns that each mark one genre, with its name."""
    attribute_columns: list[int]


def infer_items_schema(table: RawTable, rated: Vocabulary, options: ReadOptions) -> ItemsSchema:
    if not any(map(any, table.sample)):
        raise table.build_error("it lists no items.")
    roles = RoleAssignment(table)
    roles.apply_option("item", options.items_id_column, "items_id_column")
    key = roles.indices["item"] = _find_id_column(roles, rated, options)
    roles.apply_option("embedding", options.embedding_column)
    roles.apply_option("genre", options.genre_column, lenient=True)
    roles.apply_option("title", options.title_column, lenient=True)
    genre_columns, flag_columns = _find_genre_columns(roles)
    roles.assign_by_name("title")
    if roles.is_unassigned("title") and not is_named_as(table.get_name(key), "title"):
        text_columns = _find_text_columns(roles)
        roles.assign("title", text_columns if len(text_columns) == 1 or not table.header else [])
    names = table.header[:_MAX_ATTRIBUTE_COLUMNS]
    attributes = [index for index, name in enumerate(names) if name and index != key]
    is_described = {"title", "genre", "embedding"} & {*roles.indices, *roles.explicit}
    if not (is_described or genre_columns or flag_columns or (attributes and table.is_unique(key))):
        raise table.build_error(
            f"found no titles or genres among {table.format_names()}. "
            f"Give {format_option('title_column')} or {format_option('genre_column')}."
        )
    return ItemsSchema(key, roles.indices.get("title"), genre_columns, flag_columns, attributes)


def parse_flag(text: str) -> float:
    return _FLAG_WORDS.get(text.lower(), parse_number(text))


def _find_id_column(roles: RoleAssignment, rated: Vocabulary, options: ReadOptions) -> int:
    """Return the column that holds the most rated items, preferring those named like ids."""
    table = roles.table
    id_names = {"id", normalize_name(options.item_column or "id")}
    named_columns = [
        index
        for index, name in enumerate(table.header[:30])
        if normalize_name(name) in id_names
        or is_named_as(name, "item")
        or is_named_as(name, "title")
    ]
    first = next(index for index in range(table.width) if any(table.sample[index]))
    leading = [
        index for index in (first, first + 1) if index < table.width and index not in named_columns
    ]
    unique = list(filter(table.is_unique, range(min(table.width, 30))))
    groups = [list(roles.indices.values())] if roles.indices else [named_columns, leading, unique]
    for candidates in filter(None, groups):
        columns = table.preload({str(index): index for index in candidates})
        hits = {int(i): len(set(c.to_ids(rated)).intersection(rated)) for i, c in columns.items()}
        if hits[best := max(hits, key=hits.__getitem__)]:
            return best
    index = next(filter(None, groups))[0]
    raise table.build_error(
        f"none of its ids (such as {quote_value(next(filter(None, table.sample[index]), ''))} "
        f"under {table.format_names([index])}) is a rated item (such as "
        f"{quote_value(rated.ids[0])}). Write ids alike in both tables or, if they are in another "
        f"column, give {format_option('items_id_column')}."
    )


def _find_genre_columns(roles: RoleAssignment) -> tuple[list[int], dict[int, str]]:
    """Return the columns that list genres, or else the flag columns with their genres."""
    table = roles.table
    roles.assign_by_name("genre")
    if not roles.is_unassigned("genre"):
        return roles.find_by_name("genre"), {}
    unused = roles.list_unused()
    flags = [
        index
        for index in unused
        if all(parse_flag(cell) in (0, 1) or is_missing(cell) for cell in set(table.sample[index]))
    ]
    if not table.header:
        movielens_flags = dict(enumerate(_MOVIELENS_GENRES.split(), start=5))
        if table.width == 5 + len(movielens_flags) and set(flags) >= set(movielens_flags):
            return [], movielens_flags
        roles.assign("genre", _find_unnamed_genres(roles))
        return roles.find_by_name("genre"), {}
    numbered = [
        i for i in unused if re.fullmatch(r"(genre|category)\d", table.get_normalized_name(i))
    ]
    if numbered and not any(any(table.sample[index]) for index in numbered if index in flags):
        return numbered, {}
    genres = {
        index: re.sub(r"(?i)^(genres?|category|is)[-_: .]+", "", table.header[index])
        for index in flags
        if table.header[index] and not _NON_GENRE_FLAG.fullmatch(table.get_normalized_name(index))
    }
    return [], genres if sum(any(table.sample[index]) for index in genres) > 1 else {}


def _find_text_columns(roles: RoleAssignment) -> list[int]:
    def is_text(cell: str) -> bool:
        return not (is_number(cell) or "://" in cell or parse_flag(cell) in (0, 1) or is_time(cell))

    return [
        index for index in roles.list_candidates()[:30] if roles.table.is_mostly(index, is_text)
    ]


def _find_unnamed_genres(roles: RoleAssignment) -> list[int]:
    """The genres follow the title, or stand alone if their values repeat or are lists."""
    sample, text_columns = roles.table.sample, _find_text_columns(roles)
    list_columns = [index for index in text_columns if any("|" in cell for cell in sample[index])]
    if len(text_columns) == 1 and not list_columns and "title" not in roles.indices:
        cells = sample[text_columns[0]]
        return text_columns if len(set(cells)) < 0.8 * len(cells) else []
    return list_columns[-1:] or (text_columns[-1:] if len(text_columns) <= 2 else [])
