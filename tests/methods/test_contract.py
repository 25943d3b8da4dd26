"""The public checks on every registered method, and further requirements on the built-in ones."""

import warnings

import numpy as np
import pytest

import tastemap
from helpers import parametrize_methods
from tastemap.errors import TastemapError
from tastemap.methods import checks
from tastemap.methods.checks import FRAME, HISTORY, ITEMS, PAIRS, RATINGS, Subject
from tastemap.methods.registry import METHODS

# The embeddings differ only in their transformers, which have their own contract tests.
DISTINCT_METHODS = [
    name
    for name, spec in METHODS.items()
    if "default" in spec.tags or "embeddings" not in spec.class_path
]
COMMON_CHECKS = [check for check in checks.CHECKS if check is not checks.check_edge_cases]
MAY_RAISE_CANNOT_FIT = {"one rating", "three users", "all ratings alike", "one rating each"}


@pytest.fixture(scope="module", params=parametrize_methods(METHODS))
def subject(request):
    if request.param == "umap":
        pytest.importorskip("umap")
    return Subject(request.param)


@pytest.mark.parametrize("check", COMMON_CHECKS, ids=lambda check: check.__name__)
def test_the_public_checks_pass(subject, check):
    check(subject)


def test_predictions_vary_and_the_scale_does_not_matter(subject):
    if not subject.model.method.predicts_ratings:
        pytest.skip("it only ranks")
    predicted = subject.model.predict(PAIRS)
    assert predicted.std() > 0.05
    if subject.name in DISTINCT_METHODS:
        rescaled = tastemap.read_ratings(FRAME.assign(rating=FRAME.rating * 5 - 15))
        rescaled_model = subject.fit(rescaled.with_catalogue(RATINGS.catalogue))
        assert np.abs((rescaled_model.predict(PAIRS) + 15) / 5 - predicted).mean() < 0.1


@pytest.mark.parametrize("name", parametrize_methods([*DISTINCT_METHODS, "shuffled"]))
def test_edge_cases_fit_unless_degenerate_and_duplicate_users_coincide(name):
    subject = Subject(name)
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        checks.check_edge_cases(subject)
    assert (
        checks.build_edge_cases().keys() - subject.edge_case_models.keys() <= MAY_RAISE_CANNOT_FIT
    )
    if name != "shuffled":
        embedding = subject.edge_case_models["200 identical users"].embedding
        duplicates = embedding.loc[[str(user) for user in range(200)]].to_numpy()
        np.testing.assert_allclose(
            duplicates, np.broadcast_to(duplicates[0], duplicates.shape), atol=1e-4
        )


def test_a_method_that_only_ranks_is_tagged_and_raises_on_predict(subject):
    model = subject.model
    assert ("ranks_only" in METHODS[model.name].tags) != model.method.predicts_ratings
    if not model.method.predicts_ratings:
        for predict in lambda: model.predict(PAIRS), lambda: model.predict_new(HISTORY, ITEMS):
            with pytest.raises(TastemapError, match="does not predict ratings"):
                predict()
