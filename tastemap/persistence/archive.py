"""Serialization without pickle: a zip of NumPy arrays, and a JSON description of the objects."""

import json
import os
from contextlib import closing
from dataclasses import MISSING, dataclass, field, fields, is_dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from tastemap._utils.files import write_bytes
from tastemap._utils.options import Options
from tastemap.errors import TastemapError
from tastemap.methods.base import Method, get_state
from tastemap.persistence.migrations import migrate_format_1, rename_attributes
from tastemap.persistence.npz import MappedFile, NpzReader, dump_npz
from tastemap.persistence.plugin_methods import export_plugin, restore_plugin
from tastemap.persistence.tags import get_class, get_tag
from tastemap.plugins.registry import get_reference, is_plugin_class

FORMAT = 3


def dumps(instance: object, without: object = None) -> bytes:
    """Serialize `instance`. The object `without` is omitted: pass it to `load` as `external`."""
    encoder = _Encoder(without)
    description = json.dumps({"format": FORMAT, "content": encoder.encode_value(instance)})
    arrays = {"tastemap": np.frombuffer(description.encode(), np.uint8), **encoder.arrays}
    return dump_npz(arrays)


def compute_hash(instance: object) -> str:
    """Return a hash of the content that `dumps` would write, without copying the arrays."""
    encoder = _Encoder(None)
    hasher = sha256(json.dumps(encoder.encode_value(instance)).encode())
    for array in encoder.arrays.values():
        hasher.update(f"{array.dtype}{array.shape}".encode())
        hasher.update(np.ascontiguousarray(array).data)
    return hasher.hexdigest()


def save(instance: object, path: str | os.PathLike[str]) -> None:
    try:
        write_bytes(Path(path).absolute(), dumps(instance))
    except OSError as error:
        raise TastemapError(f"Cannot write {path}: {error.strerror}.") from None


def load[T](
    source: str | os.PathLike[str] | bytes | MappedFile, cls: type[T], external: object = None
) -> T:
    """Deserialize an instance of `cls` from a path, a mapped file, or the bytes from `dumps`."""
    path = "The archive" if isinstance(source, bytes) else source
    message = f"{path} is not a {cls.__name__.lower()} that tastemap saved, or it is damaged."
    try:
        with closing(NpzReader(source)) as arrays:
            description = json.loads(arrays["tastemap"].tobytes())
            format_version = description["format"]
            if format_version > FORMAT:
                raise TastemapError(f"{path} was saved by a newer tastemap: upgrade to open it.")
            content = description["content"]
            if format_version == 1:
                content = migrate_format_1(content, arrays)
            instance = _Decoder(arrays, external, format_version).decode_value(content)
    except TastemapError:
        raise
    except OSError as error:
        raise TastemapError(f"Cannot read {path}: {error.strerror}.") from None
    except AttributeError, BadZipFile, EOFError, KeyError, TypeError, ValueError:
        raise TastemapError(message) from None
    if not isinstance(instance, cls):
        raise TastemapError(message)
    return instance


@dataclass
class _Encoder:
    external: object
    arrays: dict[str, Any] = field(default_factory=dict)

    def encode_value(self, value: Any) -> Any:
        """Return `value` as JSON. A non-scalar becomes a list whose first element is its type."""
        if isinstance(value, np.generic):
            return value.item()
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if value is self.external:
            return ["given"]
        if isinstance(value, np.ndarray):
            if value.dtype == object:
                return ["texts", value.tolist()]
            name = str(len(self.arrays))
            self.arrays[name] = value
            return ["array", name]
        if type(value) in (list, tuple):
            return [type(value).__name__, [self.encode_value(element) for element in value]]
        if isinstance(value, dict):
            return ["dict", self.encode_value(list(value)), self.encode_value(list(value.values()))]
        if hasattr(value, "tocsr"):
            csr = value.tocsr()
            return ["sparse", self.encode_value((csr.data, csr.indices, csr.indptr)), csr.shape]
        if isinstance(value, Options):
            return ["settings", value.model_dump(mode="json")]
        if isinstance(value, Method) and is_plugin_class(type(value)):
            return ["own", get_reference(type(value)), self.encode_value(export_plugin(value))]
        tag = get_tag(type(value))
        # Sorted, so that the digest does not depend on the order of assignment.
        state = sorted(get_state(value).items())
        return ["object", tag, {name: self.encode_value(child) for name, child in state}]


@dataclass
class _Decoder:
    arrays: Any
    external: object
    format_version: int

    def decode_value(self, description: Any, parent_class: Any = None) -> Any:
        """`parent_class` is the class of the object that has this value as an attribute."""
        match description:
            case ["list", elements]:
                return [self.decode_value(e) if isinstance(e, list) else e for e in elements]
            case ["tuple", elements]:
                return tuple(self.decode_value(["list", elements]))
            case ["array", name]:
                return self.arrays[name]
            case ["texts", texts]:
                return np.array(texts, dtype=object)
            case ["dict", keys, values]:
                return dict(zip(self.decode_value(keys), self.decode_value(values), strict=True))
            case ["sparse", csr_arrays, shape]:
                from scipy.sparse import csr_array

                return csr_array(self.decode_value(csr_arrays), tuple(shape))
            case ["given"] if self.external is not None:
                return self.external
            case ["settings", values]:
                return parent_class.Settings.model_validate(values)
            case ["own", reference, record]:
                return restore_plugin(reference, self.decode_value(record), self.format_version)
            case ["object", tag, state]:
                return self._decode_object(get_class(tag), state)
            case list():
                raise KeyError(description)
        return description

    def _decode_object(self, cls: Any, state: dict[str, Any]) -> Any:
        instance = object.__new__(cls)
        # A field that is newer than the archive gets its default.
        for class_field in fields(cls) if is_dataclass(cls) else ():
            if callable(class_field.default_factory):
                vars(instance)[class_field.name] = class_field.default_factory()
            elif class_field.default is not MISSING:
                vars(instance)[class_field.name] = class_field.default
        for name, value in rename_attributes(cls, state, self.format_version).items():
            vars(instance)[name] = self.decode_value(value, cls)
        return instance
