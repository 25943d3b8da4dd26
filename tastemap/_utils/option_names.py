"""Option names in error messages, spelled as the caller would type them."""

import json
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

OptionStyle = Literal["argument", "flag", "setting"]

_STYLE: ContextVar[OptionStyle] = ContextVar("option_style", default="argument")


@contextmanager
def use_option_style(style: OptionStyle) -> Iterator[None]:
    """Select the style of `format_option` within the block. The default is "argument"."""
    token = _STYLE.set(style)
    try:
        yield
    finally:
        _STYLE.reset(token)


def format_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def format_option(name: str, value: str | float | None = None) -> str:
    """Return `--user-column id`, `user_column='id'` or `the setting user_column = "id"`."""
    style = _STYLE.get()
    if style == "argument":
        return f"{name}=" if value is None else f"{name}={value!r}"
    if style == "setting":
        assignment = "" if value is None else f" = {json.dumps(value, ensure_ascii=False)}"
        return f"the setting {name}{assignment}"
    if value is None:
        return format_flag(name)
    text = str(value)
    separator = "=" if text.startswith("-") else " "
    # Double quotes keep a SQL query with string literals legible.
    if "'" in text and not set(text) & set('"$`\\!'):
        return f'{format_flag(name)}{separator}"{text}"'
    return format_flag(name) + separator + shlex.quote(text)
