"""What the words in an event column or an order status column mean."""

import re

from tastemap.ratings.events import EventKind

# The first matching pattern decides. Events with a weight of 0 or less express no interest.
_EVENT_PATTERNS = (
    (r"\b(not?|never) (return|refund|cancel)|returning|return ?visit", EventKind.OTHER, 1),
    (r"impression|display|skip|un ?(like|follow|subscri)", EventKind.OTHER, 0),
    (
        r"\b(not?|never)\b|\bun ?(fav|save|bookmark|wish|star|pin)|fail|declin|reject|delet|remov"
        r"|dislike|thumbs? ?down|down ?vot|\bhid(e|den)|dismiss",
        EventKind.OTHER,
        -1,
    ),
    (r"return|refund|cancel", EventKind.RETURN, -1),
    (r"cart|basket|(begin|start|initiate) ?checkout", EventKind.CART, 3),
    (
        r"preview|(?<!re)view|click|visit|open|^pv$|detail|(play|watch)(?! ?list)|listen|read"
        "|stream",
        EventKind.VIEW,
        1,
    ),
    (
        r"purchas|buy|bought|order|transaction|checkout|sale|subscri|book(ed|ing)?$",
        EventKind.PURCHASE,
        5,
    ),
    (
        r"like|love|fav(ou?rit)?|wish|list|save|bookmark|share|comment|follow|download|review"
        r"|^rat(e|ed|ing)$",
        EventKind.LIKE,
        2,
    ),
)
_CANCELLED_STATUS = re.compile(r"cancel|refund|return|void|fail|declin|reject|trash|charge ?back")
_NEGATED_STATUS = re.compile(r"\b(not?|non|never)\b|\bun|partial|partly")


def _split_words(text: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", text[:200]).casefold().strip()


def classify_event(event: str) -> tuple[EventKind, float]:
    """Return the event's kind and its default weight, relative to a view."""
    words = _split_words(event)
    matches = ((kind, w) for pattern, kind, w in _EVENT_PATTERNS if re.search(pattern, words))
    return next(matches, (EventKind.OTHER, 1))


def is_event_name(text: str) -> bool:
    """Whether a whole word names an event: "Carts" does, and "Cartridges" does not."""
    patterns = (rf"({pattern})(e?[sd]?|ing|al|be)\b" for pattern, _, _ in _EVENT_PATTERNS[1:])
    return len(text) < 25 and any(re.search(pattern, _split_words(text)) for pattern in patterns)


def is_cancelled_status(status: str) -> bool:
    words = _split_words(status)
    return bool(_CANCELLED_STATUS.search(words) and not _NEGATED_STATUS.search(words))
