"""The column names that indicate each role."""

import re
import unicodedata
from collections.abc import Container
from functools import lru_cache
from itertools import product

_USER = (
    "(user|customer|reviewer|rater|member|client|person|visitor|shopper|buyer|viewer|reader"
    "|listener|player|student|respondent|participant|account|profile|subscriber|critic|cust|usr"
    "|benutzer|nutzer|kunde|utilisateur|usuario|cliente|utente|gebruiker)"
)
_ITEM = (
    "(item|movie|film|book|isbn|isbn10|isbn13|asin|product|sku|article|song|track|album|game|joke"
    "|anime|show|video|business|restaurant|place|hotel|recipe|beer|wine|course|app|content"
    "|listing|artikel|produkt|produit|livre|pelicula|producto|produto|prodotto|prod|itemproduct)"
)
_RATING = (
    "(ratings?|scores?|stars?|overall|bewertung|sterne|calificacion|puntuacion|valoracion"
    "|valutazione)"
)
_ID = "(ids?|uuid|no|nr|num|number|key|code|idx|index)"
_ORDER = "(order|invoice|basket|cart|receipt|transaction)"
_EVENT = "(event|invoice|order|purchase|transaction|click|view|visit|play|watch|listen|checkin)"
VISITOR_ID = "userpseudoid|anonymousid|cookieid"

# For each role, patterns of normalized names in order of preference.
_PATTERNS = {
    "user": [
        f"id{_USER}|{_USER}(s|{_ID})?",
        "uid",
        f"{_USER}(name|title)|author(id)?|login|nickname|(customer|user|billing)?email|emailaddress",
        VISITOR_ID,
        "session(id)?",
    ],
    "item": [
        f"id{_ITEM}|{_ITEM}(s|{_ID})?",
        "[impa]id|stockcode|(product|variant|item)sku",
        f"{_ITEM}(name|title)|title|artist(id)?",
    ],
    "rating": [
        f"(my|your|review|star|overall|{_USER}|{_ITEM})?{_RATING}|{_RATING}value",
        "rated?|vote|grade|preference",
        "value|liked?|thumbs(up)?",
    ],
    "time": [
        "timestamp(m?s)?|ts|tstamp|unix(time|timestamp|reviewtime)|epoch",
        "(rating|review)(date|time|timestamp)|rated(at|on)|reviewedat|date(rated|reviewed|time)",
        "date|datum|fecha|when|day",
        "time|zeit",
        "created(at|on|date)?|date(created|added)|occurredat|sentat",
        f"{_EVENT}(timestamp|datetime|date|time|ts|at|edat|dat)",
        "updated(at)?|dateupdated",
    ],
    "title": [
        f"{_ITEM}(name|title)",
        "title|titel|titre|titulo|primarytitle",
        "name",
        "originaltitle|label",
        f"description|{_ITEM}",
    ],
    "event": ["event(type|name)?|(action|behavior)(type)?|behaviour|interactiontype|activity"],
    "count": [
        "counts?|(item|product)?(quantity|qty)|units|(play|listen|click|view)(s|count)|visits"
        "|purchases|hours(played)?|playtime|minutes|frequency",
        "weight",
    ],
    "genre": [
        f"genre(s|list|name)?|{_ITEM}(genres?|category|categoryname)",
        "category|categories|categoryname|kategorie",
        "class",
    ],
    "session": [
        f"session|(session|visit){_ID}",
        f"{_ORDER}id",
        f"{_ORDER}{_ID}",
        "order|invoice|basket",
        VISITOR_ID,
    ],
    "status": ["status", "(order|financial|payment|return|refund)(status|state)"],
    "cancellation": ["cancell?ed(at|on|date)"],
}
_ORDER_ROLES = ("session", "status", "cancellation")
TOTAL_LABEL = re.compile(
    r"((grand|sub|overall)[ -]?)?(totals?|sum|average|avg|mean|median|count|all|summe|mittelwert"
    r"|gesamt(ergebnis|summe)?|durchschnitt|moyenne|promedio|totale)"
    r"([ _](ratings?|scores?|stars|g[eé]n[eé]ral|result))?:?",
    re.IGNORECASE,
)


@lru_cache(maxsize=4096)
def normalize_name(name: str) -> str:
    """Return `userid` for `User-ID`, `user_id:token` and `User ID (text)`."""
    name = unicodedata.normalize("NFKD", name[:200]).casefold()
    return re.sub(r"\(.*\)|\[.*\]|:(token|float)\w*|[\W_]", "", name)


@lru_cache(maxsize=1 << 16)
def _rank_name(name: str, role: str) -> int | None:
    # In an order export, `Lineitem sku` is the SKU and `Lineitem name` the item's name.
    spellings = [normalize_name(name).removeprefix(prefix) for prefix in ("", "line", "lineitem")]
    if role in ("user", "item") and spellings[0].endswith("id"):  # as in `properties.item_id`
        spellings.append(normalize_name(name.rpartition(".")[2]))
    for spelling, (rank, pattern) in product(spellings, enumerate(_PATTERNS[role])):
        if re.fullmatch(pattern, spelling):
            return rank
    return None


def is_named_as(name: str, role: str) -> bool:
    return _rank_name(name, role) is not None


def find_named_columns(header: list[str], role: str, exclude: Container[int] = ()) -> list[int]:
    """Return the columns whose names match `role` best. More than one is a tie."""
    ranks = {
        index: rank
        for index, name in enumerate(header)
        if index not in exclude and (rank := _rank_name(name, role)) is not None
    }
    best_rank = min(ranks.values(), default=0)
    names = {i: normalize_name(header[i]) for i, rank in ranks.items() if rank == best_rank}
    # `user_id` takes precedence over `user` and `users`.
    matches = (re.fullmatch(f"id(.+)|(.+?){_ID}", name) for name in names.values())
    entities = {(match[1] or match[2]) + end for match in matches if match for end in ("", "s")}
    return [index for index, name in names.items() if name not in entities]


def count_named_roles(row: list[str]) -> int:
    """Return how many of the first cells are usual column names of different roles."""
    cells = set(row[:100])
    roles = [role for role in _PATTERNS if role not in _ORDER_ROLES]
    pairs = [(cell, role) for cell in cells for role in roles if is_named_as(cell, role)]
    role_count = min(len(dict(pairs)), len({role for _, role in pairs}))
    return role_count + ("id" in map(normalize_name, cells))


def find_year_columns(header: list[str]) -> list[int]:
    names = list(map(normalize_name, header))
    year_names = "originalpublicationyear", "releaseyear", "year"
    return [names.index(name) for name in year_names if name in names]


def is_placeholder_header(header: list[str]) -> bool:
    """Whether a program generated the names, as in `0, 1, 2`, `V1, V2, V3` or `column0`."""
    names = [normalize_name(name) for name in header if name]
    is_range = names == [str(index) for index in range(len(names))]
    return is_range or all(re.fullmatch(r"(v|x|c|f|col|column|field)\d+", name) for name in names)
