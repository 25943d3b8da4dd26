"""Converting an exception in a plugin method into an error that names the method."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from traceback import walk_tb

from tastemap.errors import CannotFit, CannotFitHere
from tastemap.methods.registry import METHODS
from tastemap.plugins.fingerprint import is_library_module


@contextmanager
def wrap_plugin_errors(method_name: str) -> Iterator[None]:
    """Re-raise a plugin's exception as `CannotFitHere`, so that the next run retries it."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if method_name in METHODS or isinstance(error, CannotFit):
            raise
        raise CannotFitHere(f"{method_name} crashed. {describe_error(error)}") from error


def describe_error(error: BaseException) -> str:
    """Return the exception's type and message, and its innermost frame in the user's code."""
    location = ""
    for frame, line in walk_tb(error.__traceback__):
        if not is_library_module(frame.f_globals.get("__name__", "")):
            code = frame.f_code
            location = f" ({Path(code.co_filename).name}, line {line}, in {code.co_name})"
    return f"{type(error).__name__}: {str(error).strip().rstrip('.')}{location}."
