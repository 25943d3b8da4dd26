"""Exports that load on first use, so that a command pays only for the libraries it needs."""

from collections.abc import Callable
from importlib import import_module


def lazy_exports(package: str, **modules: str) -> Callable[[str], object]:
    """A module `__getattr__` that finds each name in the given submodule of `package`."""

    def find(name: str) -> object:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(f"{package}.{modules[name]}"), name)

    return find
