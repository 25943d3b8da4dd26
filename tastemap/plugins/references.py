"""Parsing `module:Class` and `name=module:Class` references, without importing them."""

import re
from functools import cache
from importlib.metadata import entry_points

from tastemap.methods.registry import METHODS

METHODS_VARIABLE = "TASTEMAP_METHODS"
"""The environment variable that lists plugin methods for every command."""
MAIN_MODULE = "__main__"
"""The module of classes from a notebook or a script, which no other process can import."""
ENTRY_POINT_GROUP = "tastemap.methods"
REFERENCE = re.compile(r"(?:(?P<name>\w+)=)?(?P<module>\w+(?:\.\w+)*):(?P<member>\w+(?:\.\w+)*)")
RESERVED_NAMES = {*METHODS, "all", "default", "local_pca_frozen", "isomap_incremental"}


def split_method_list(text: str) -> list[str]:
    return re.findall(r"[^\s,;]+", text)


def is_reference(text: object) -> bool:
    return isinstance(text, str) and REFERENCE.fullmatch(text) is not None


def get_method_name(entry: str) -> str:
    """Return the method name that a reference defines. A name is returned unchanged."""
    if match := REFERENCE.fullmatch(entry):
        return normalize_method_name(match["name"] or match["member"].rpartition(".")[2])
    return entry


def normalize_method_name(label: str) -> str:
    """Return an unreserved snake-case name: `KernelSVD` -> `kernel_svd`, `PCA` -> `my_pca`."""
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", label).lower()
    name = "_".join(re.findall("[a-z0-9]+", words))
    return f"my_{name}".rstrip("_") if name in RESERVED_NAMES or not name else name


@cache
def list_entry_points() -> dict[str, str]:
    """Return the reference of each installed entry point, by method name."""
    points = {
        normalize_method_name(point.name): point for point in entry_points(group=ENTRY_POINT_GROUP)
    }
    return {name: f"{name}={point.module}:{point.attr}" for name, point in sorted(points.items())}


def format_registration_hint(entry: str) -> str:
    """Return the error message for a method that a file refers to, but that is not registered."""
    match = REFERENCE.fullmatch(entry)
    name = get_method_name(entry)
    if match and match["module"] != MAIN_MODULE:
        return (
            f"{name} is the code in {match['module']}, which is imported only when you name it. If "
            f"you trust it, give {entry} as the method, or set {METHODS_VARIABLE}={entry}."
        )
    return (
        f"{name} was defined in a notebook or a script. Pass it again in Python, or move it to a "
        f"module and give {name}=module:Class as the method or in {METHODS_VARIABLE}."
    )
