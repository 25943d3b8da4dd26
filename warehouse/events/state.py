"""What a server needs to know of a published version in order to record events."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from tastemap.evaluation.experiments import Experiment
from tastemap.ratings.io.options import ReadOptions
from tastemap.ratings.io.schema.model import Schema
from tastemap.ratings.table import Ratings
from tastemap.warehouse.config.recording import RecordingSettings
from tastemap.warehouse.config.settings import Source
from tastemap.warehouse.inbox.storage import load_records, load_schema
from tastemap.warehouse.store.artifacts import Artifact
from tastemap.warehouse.store.inputs import (
    get_source_settings,
    list_model_files,
)
from tastemap.warehouse.store.manifest import Manifest

if TYPE_CHECKING:
    from tastemap.warehouse.events.parsing import EventParser


@dataclass(frozen=True, eq=False)
class RecordingState:
    store_url: str | None
    experiment: Experiment | None
    ratings: Ratings
    options: ReadOptions
    schema: Schema | None
    last_batch: int
    """The model has the events of this batch and of all earlier ones."""

    @classmethod
    def load(
        cls, manifest: Manifest, fit: Artifact, ratings: Ratings, settings: RecordingSettings
    ) -> RecordingState:
        model_files = set(list_model_files(manifest, fit))
        last_batch = 0
        for record in load_records(manifest):
            if record.batch and record.status == "added" and record.number not in model_files:
                break
            last_batch = record.batch or last_batch
        source = Source.parse(get_source_settings(manifest), manifest.dataset)
        experiment = settings.experiment
        return cls(
            settings.event_store,
            Experiment.from_weights(experiment.name, experiment.arms) if experiment else None,
            ratings,
            source.extract_base(ReadOptions),
            load_schema(manifest),
            last_batch,
        )

    @cached_property
    def parser(self) -> EventParser:
        # The reader is slow to import, and `open_model` does not need it.
        from tastemap.warehouse.events.parsing import EventParser

        return EventParser(self.ratings, self.options, self.schema)
