"""Sending a plugin method to workers, which may have neither its notebook nor its module."""

import pickle
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property, lru_cache
from typing import Any

import cloudpickle

from tastemap.errors import CannotFitHere
from tastemap.plugins.errors import describe_error, wrap_plugin_errors
from tastemap.plugins.registry import Plugin, use_plugin


class SerializedMethod:
    """A plugin that is serialized with cloudpickle only if it is sent to another process.

    It is deserialized inside the task, so an error fails only that task.
    """

    def __init__(self, plugin: Plugin) -> None:
        self.name = plugin.name
        self.payload: Plugin | bytes | CannotFitHere = plugin

    def run[D, T, R](self, function: Callable[[D, T], R], data: D, task: T) -> R:
        """Return `function(data, task)`, with the plugin registered for that call."""
        payload = self.payload
        if isinstance(payload, CannotFitHere):
            raise payload
        with wrap_plugin_errors(self.name):
            plugin = _deserialize_plugin(payload) if isinstance(payload, bytes) else payload
            with use_plugin(plugin):
                return function(data, task)

    def __getstate__(self) -> dict[str, Any]:
        return {"name": self.name, "payload": self._serialized_payload}

    @cached_property
    def _serialized_payload(self) -> bytes | CannotFitHere:
        """The user's modules are pickled by value or, if that fails, by reference."""
        plugin = self.payload
        if not isinstance(plugin, Plugin):
            return plugin
        for by_value in (plugin.fingerprint.modules & sys.modules.keys(), set()):
            try:
                return _serialize_plugin(Plugin(plugin.reference, plugin.method_class), by_value)
            except Exception as error:
                reason = describe_error(error)
        return CannotFitHere(
            f"{self.name} cannot be sent to a worker. {reason} With `workers = 1` in "
            "tastemap.toml, it runs in this process."
        )


def _serialize_plugin(plugin: Plugin, by_value: set[str]) -> bytes:
    with ExitStack() as cleanup:
        for name in by_value - cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(sys.modules[name])
            cleanup.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        return bytes(cloudpickle.dumps(plugin))


@lru_cache(8)
def _deserialize_plugin(payload: bytes) -> Plugin:
    """`payload` comes from the run that submitted the task, never from a file in a home."""
    plugin: Plugin = pickle.loads(payload)
    return plugin
