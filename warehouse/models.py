"""Loading stored ratings and models."""

from dataclasses import replace
from shlex import quote

import numpy as np

from tastemap.errors import TastemapError, resolve_name
from tastemap.inference.model import Model
from tastemap.methods.registry import METHODS
from tastemap.persistence import archive
from tastemap.persistence.npz import MappedFile
from tastemap.plugins.references import get_method_name
from tastemap.plugins.registry import list_plugins
from tastemap.ratings.submatrix import ALL
from tastemap.ratings.table import Ratings
from tastemap.warehouse.store.artifacts import Artifact, Slot, Step
from tastemap.warehouse.store.inputs import (
    INPUT,
    RATINGS_FILE,
    TEST_FILE,
    UpdateState,
    get_input_state,
)
from tastemap.warehouse.store.manifest import Manifest

MODEL_FILE = "model.npz"
LISTS_FILE = "lists.npz"
ITEMS_FILE = "items.npz"
SPACE_FILE = "content.npz"
HISTORIES_FILE = "histories.npz"
EXTENDED_FIT = Slot(Step.EXTENDED_FIT)


def load_input_ratings(manifest: Manifest) -> Ratings:
    """Return the ratings that the study's models were fitted on."""
    return archive.load(MappedFile(manifest.artifacts[INPUT].directory / RATINGS_FILE), Ratings)


def load_model(
    manifest: Manifest, method: str | None = None, ratings: Ratings | None = None
) -> Model:
    """Return the model to serve: the extended fit if there is one, and otherwise `load_fit`.

    It leaves each user's items in the test file out of their lists.
    """
    extended_fit = manifest.artifacts.get(EXTENDED_FIT)
    if extended_fit and _find_fit(manifest, method).key in extended_fit.record.uses:
        return archive.load(MappedFile(extended_fit.directory / MODEL_FILE), Model)
    model = load_fit(manifest, method, ratings)
    if not get_input_state(manifest).test:
        return model
    test = archive.load(manifest.artifacts[INPUT].directory / TEST_FILE, Ratings)
    pairs = Ratings.from_rows(test.users, test.items, test.user, test.item, np.ones(len(test)))
    return replace(model, excluded=pairs)


def load_fit(manifest: Manifest, method: str | None, ratings: Ratings | None = None) -> Model:
    """Return the whole-matrix model of `method`, by default the served method.

    Pass the input `ratings` if they are already in memory.
    """
    fit = _find_fit(manifest, method)
    if ratings_key := fit.get_state(UpdateState).served:  # the inbox has updated the model
        ratings = archive.load(MappedFile(manifest.directory / ratings_key / RATINGS_FILE), Ratings)
    model_file = MappedFile(fit.directory / MODEL_FILE)
    return archive.load(model_file, Model, ratings or load_input_ratings(manifest))


def _find_fit(manifest: Manifest, method: str | None) -> Artifact:
    if method is None:
        lists = manifest.get_artifacts(Step.RECOMMENDATIONS)
        fitted_methods = (fit.slot.method for fit in manifest.get_artifacts(Step.EMBEDDINGS, ALL))
        method = lists[0].summary["method"] if lists else next(fitted_methods, "atlas")
    names = [
        *METHODS,
        *(slot.method for slot in manifest.artifacts if slot.step == Step.EMBEDDINGS),
    ]
    name = get_method_name(method)
    name = resolve_name("method", name, names if name in names else [*names, *list_plugins()])
    fit = manifest.artifacts.get(Slot(Step.EMBEDDINGS, ALL, name))
    if fit is None:
        raise TastemapError(
            f"There is no {name} model of {manifest.dataset!r}. Fit one with "
            f"`tastemap run --name {quote(manifest.dataset)} --methods {name}`."
        )
    if fit.skipped:
        raise TastemapError(f"{name} was skipped on {manifest.dataset!r}: {fit.skipped}")
    return fit
