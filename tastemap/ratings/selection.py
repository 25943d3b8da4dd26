"""Selection of the genres that get a submatrix."""

from collections.abc import Collection, Mapping, Sequence

from tastemap._utils.option_names import format_option
from tastemap.errors import TastemapError, resolve_name
from tastemap.ratings.submatrix import ALL, COMBINED
from tastemap.ratings.table import Ratings

DEFAULT_GENRE_COUNT = 20
"""The limit keeps hundreds of categories from becoming hundreds of partitions."""
GENRE_KEYWORDS = "largest", "all", "none"


def count_genre_ratings(ratings: Ratings) -> dict[str, int]:
    """Return the number of ratings in each genre."""
    return {
        genre: int(ratings.item_counts[rows].sum())
        for genre, rows in ratings.genre_items.items()
        if genre not in (ALL, COMBINED)
    }


def resolve_genres(sizes: Mapping[str, int], selection: str | Sequence[str]) -> list[str]:
    """Resolve a keyword or a list of names to genres, spelled as in `sizes`."""
    if isinstance(selection, str):
        count = {"largest": DEFAULT_GENRE_COUNT, "all": len(sizes), "none": 0}[selection]
        return sorted(sorted(sizes, key=lambda name: -sizes[name])[:count])
    names = [name for name in selection if name != ALL]
    if names and not sizes:
        raise TastemapError(
            f"These ratings have no genres. Give an items file with {format_option('items')}."
        )
    return sorted({resolve_name("genre", name, sizes) for name in names})


def split_genres(text: str, known_genres: Collection[str]) -> str | list[str]:
    """Parse a keyword, or comma-separated names. A known genre may itself contain commas."""
    if text.strip().lower() in GENRE_KEYWORDS:
        return text.strip().lower()
    known_keys = {name.casefold() for name in known_genres}
    tokens = text.split(",")
    names = []
    while tokens:
        prefixes = (",".join(tokens[:count]).strip() for count in range(len(tokens), 0, -1))
        name = next((name for name in prefixes if name.casefold() in known_keys), tokens[0].strip())
        names.append(name)
        del tokens[: name.count(",") + 1]
    return [name for name in names if name]
