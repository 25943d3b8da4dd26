"""Errors that a user can act on. Any other exception is a bug."""

from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches

_MAX_LISTED_NAMES = 40


class TastemapError(ValueError):
    """Invalid input or settings. The message names the cause and, if there is one, the remedy."""


class CannotFit(TastemapError):
    """The method cannot run on this data. A study records the reason and continues."""


class CannotFitHere(CannotFit):
    """The method cannot run on this machine, so the next run tries again."""


class TastemapWarning(UserWarning):
    """The result is usable, but part of the input was ignored or a fallback was used."""


def resolve_name(kind: str, name: str, valid_names: Collection[str]) -> str:
    """Return the entry of `valid_names` that equals `name`, ignoring case and padding."""
    if name in valid_names:
        return name
    by_folded_name = {candidate.casefold(): candidate for candidate in valid_names}
    if name.strip().casefold() not in by_folded_name:
        raise make_unknown_name_error(kind, name, valid_names)
    return by_folded_name[name.strip().casefold()]


def make_unknown_name_error(kind: str, name: str, valid_names: Iterable[str]) -> TastemapError:
    """Return the error for a `name` that is not in `valid_names`, with the closest matches."""
    by_folded_name = {candidate.casefold(): candidate for candidate in valid_names}
    message = f"Unknown {kind} {name!r}."
    if matches := get_close_matches(name.casefold(), by_folded_name, cutoff=0.5):
        message += f" Close matches: {', '.join(repr(by_folded_name[key]) for key in matches)}."
    elif 0 < len(by_folded_name) <= _MAX_LISTED_NAMES:
        message += f" Known: {', '.join(by_folded_name.values())}."
    return TastemapError(message)


def format_names(names: Sequence[str], limit: int) -> str:
    """Join `names` for a message, truncated after `limit` of them."""
    return ", ".join(names[:limit]) + (f" and {len(names) - limit:,} more" if names[limit:] else "")


def format_install_hint(extra: str) -> str:
    """tastemap is on no package index, so an extra is installed from a clone."""
    return f"In your clone of tastemap, run: pip install '.[{extra}]'"
