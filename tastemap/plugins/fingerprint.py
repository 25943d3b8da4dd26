"""A hash of a class, and of the user's code and values that are reachable from it.

It is computed from live objects, because a notebook's classes have no source file, and a module
may have been edited since it was imported. Comments and line numbers do not affect it.
"""

import dis
import hashlib
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel

from tastemap.plugins.references import MAIN_MODULE

LIBRARY_PATHS = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
SCALAR_TYPES = type(None), bool, int, float, complex, str


class Fingerprint(NamedTuple):
    hash: str
    modules: set[str]
    """The user's modules that are reachable from the class."""


def is_library_module(module: str) -> bool:
    """Return whether `module` is part of tastemap, the standard library or an installed package."""
    package = module.partition(".")[0]
    if package == MAIN_MODULE:
        return False
    path = getattr(sys.modules.get(module), "__file__", None) or ""
    is_installed = package in sys.stdlib_module_names or path.startswith(LIBRARY_PATHS)
    return package == "tastemap" or is_installed


def compute_fingerprint(method_class: type) -> Fingerprint:
    method_bases = (base for base in method_class.__mro__ if hasattr(base, "rank"))
    packages = {base.__module__.partition(".")[0] for base in method_bases}
    graph = _ObjectGraph(packages - {"tastemap"})
    hasher = hashlib.sha256()
    stack: list[Any] = [method_class]
    # Holding each visited object prevents its id from being reused.
    visited: dict[int, tuple[int, object]] = {}
    while stack:
        value = stack.pop()
        if isinstance(value, bytes):
            hasher.update(b"%d:%b" % (len(value), value))
        elif type(value) in SCALAR_TYPES:
            hasher.update(f"{value!a},".encode())
        elif id(value) in visited:
            hasher.update(b"@%d" % visited[id(value)][0])
        else:
            # Whether equal constants are the same object differs between processes.
            if not isinstance(value, tuple | frozenset | CodeType):
                visited[id(value)] = len(visited), value
            children = graph.list_children(value)
            stack += [*children, len(children)]
    return Fingerprint(hasher.hexdigest()[:16], graph.user_modules)


class _ObjectGraph:
    """Expands the user's code into its content, and library code into its name and version."""

    def __init__(self, plugin_packages: set[str]) -> None:
        self.plugin_packages = plugin_packages
        self.user_modules: set[str] = set()

    def list_children(self, value: Any) -> list[Any]:
        match value:
            case ModuleType():
                return [] if self._should_expand(value.__name__) else _get_version(value.__name__)
            case type() if self._should_expand(value.__module__):
                return [*value.__bases__, *_iter_members(value)]
            case type() | BuiltinFunctionType() | np.ufunc():
                return [value.__name__, *_get_version(getattr(value, "__module__", None) or "")]
            case FunctionType():
                return list(self._expand_function(value))
            case CodeType():
                return [value.co_code, value.co_consts, value.co_names, value.co_varnames]
            case property():
                return [value.fget]
            case cached_property():
                return [value.func]
            case set() | frozenset():
                return sorted(value, key=repr)
            case dict():
                return list(value.items())
            case list() | tuple():
                return list(value)
            case np.ndarray() if type(value) is np.ndarray and value.dtype != object:
                return [value.dtype.str, value.shape, value.tobytes()]
        with suppress(Exception):  # An unpicklable object, such as a lock, is hashed by its type.
            if wrapped := getattr(value, "__wrapped__", None):
                return [wrapped]
            reduced = value.__reduce_ex__(4)
            if not isinstance(reduced, str):
                return [list(part) if isinstance(part, Iterator) else part for part in reduced]
        return [type(value)]

    def _expand_function(self, function: FunctionType) -> Iterator[Any]:
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # The cell is empty.
                yield cell.cell_contents
        module = function.__globals__.get("__name__", MAIN_MODULE)
        if not self._should_expand(module):
            yield function.__qualname__, *_get_version(module)
            return
        yield function.__code__, function.__defaults__, function.__kwdefaults__
        instructions = list(_iter_instructions(function.__code__))
        names = dict.fromkeys(op.argval for op in instructions if op.opcode in dis.hasname)
        global_names = (
            op.argval for op in instructions if op.opname in ("LOAD_GLOBAL", "LOAD_NAME")
        )
        values = [function.__globals__.get(name) for name in dict.fromkeys(global_names)]
        for value in values:  # The loop appends the members that are read from the user's modules.
            yield value
            if isinstance(value, ModuleType) and self._should_expand(value.__name__):
                value_ids = set(map(id, values))
                members = (vars(value)[name] for name in names if name in vars(value))
                values += [member for member in members if id(member) not in value_ids]
        yield from (_read_source(op.argval) for op in instructions if op.opname == "IMPORT_NAME")

    def _should_expand(self, module: str) -> bool:
        """Return whether `module` is the user's code, and record it if it is not installed."""
        if is_library_module(module):
            return module.partition(".")[0] in self.plugin_packages
        self.user_modules.add(module)
        return True


def _iter_members(cls: type) -> Iterator[Any]:
    for name, value in vars(cls).items():
        is_generated = name.startswith(("__", "_abc_")) and not isinstance(value, FunctionType)
        # The function that evaluates annotations refers to the class's line number.
        if not (is_generated or name.startswith("__annotate")):
            yield name, value
    if issubclass(cls, BaseModel):
        for name, field in cls.model_fields.items():
            yield name, field.default, field.default_factory, field.metadata


def _iter_instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Yield the instructions of `code` and of the functions nested in it."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_instructions(constant)


def _get_version(module: str) -> list[str]:
    package = module.partition(".")[0]
    return [module, str(getattr(sys.modules.get(package), "__version__", ""))]


def _read_source(module: str) -> bytes:
    """Return the source of a user's module that a function imports, which may not be loaded yet."""
    with suppress(ImportError, OSError, ValueError):
        package = find_spec(module.partition(".")[0])
        if not package or package.name == "tastemap":
            return b""
        if not (package.origin or "").startswith(LIBRARY_PATHS):
            spec = find_spec(module)
            return Path(spec.origin).read_bytes() if spec and spec.origin else b""
    return b""
