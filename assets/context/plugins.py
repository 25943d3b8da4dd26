"""The plugin methods that a study's settings list."""

from dataclasses import dataclass, field

from tastemap.errors import CannotFitHere
from tastemap.plugins.registry import Plugin, get_plugin
from tastemap.warehouse.config.settings import DatasetSettings, index_plugin_references
from tastemap.warehouse.store.manifest import Manifest

UNKNOWN_HASH = "unknown"


@dataclass(frozen=True)
class StudyPlugins:
    references: dict[str, str]
    """The `module:Class` reference of each plugin, by name."""
    available: dict[str, Plugin] = field(default_factory=dict)
    missing: dict[str, str] = field(default_factory=dict)
    """The reason why each of the other plugins cannot be run."""

    @classmethod
    def from_settings(cls, settings: DatasetSettings) -> StudyPlugins:
        plugins = cls(index_plugin_references(settings.methods))
        for name, reference in plugins.references.items():
            try:
                plugins.available[name] = get_plugin(reference)
            except CannotFitHere as error:
                plugins.missing[name] = str(error)
        return plugins

    def get_inputs(self, manifest: Manifest) -> dict[str, str]:
        """Return the hash of each plugin's code. Code that is unavailable counts as unchanged."""
        inputs = {
            f"code.{name}": method.fingerprint.hash for name, method in self.available.items()
        }
        for key in (f"code.{name}" for name in self.missing):
            stored = (artifact.record.inputs.get(key) for artifact in manifest.artifacts.values())
            inputs[key] = next(filter(None, stored), UNKNOWN_HASH)
        return inputs
