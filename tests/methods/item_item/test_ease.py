"""EASE's closed form, when fitted and when updated, and its approximation in blocks."""

import numpy as np
import pytest

import tastemap
from helpers import (
    compute_ranking_weights,
    make_community_matrix,
    make_growing_ratings,
    matrix_to_ratings,
)
from tastemap.methods.item_item.ease_blocks import BlockSolution
from tastemap.methods.item_item.ease_exact import DualSolution, PrimalSolution


def compute_closed_form(matrix, penalties, user_damping=0.3, item_damping=0.2):
    x, history = compute_ranking_weights(matrix)
    gram = x.T * (x > 0).sum(axis=1) ** -user_damping @ x
    p = np.linalg.inv(gram + np.diag(penalties))
    damping = penalties**item_damping
    return history * damping @ (np.eye(len(p)) - p / np.diag(p)) / damping


def compute_scores(model):
    return model.method.rank(model.method.training_queries)


@pytest.mark.parametrize(
    ("shape", "solution_class"), [((120, 70), PrimalSolution), ((70, 120), DualSolution)]
)
def test_ease_equals_its_closed_form(shape, solution_class):
    full, _, _ = make_growing_ratings(*shape)
    model = tastemap.fit(
        "ease",
        matrix_to_ratings(full),
        regularization=0.2,
        dropout=0.75,
        user_damping=0,
        item_damping=0,
    )
    squared_norms = (compute_ranking_weights(full)[0] ** 2).sum(axis=0)
    penalties = 0.2 * len(model.ratings) ** 0.5 + 3 * squared_norms
    assert isinstance(model.method.solution, solution_class)
    np.testing.assert_allclose(
        compute_scores(model), compute_closed_form(full, penalties, 0, 0), atol=5e-5
    )


@pytest.mark.parametrize("shape", [(120, 70), (70, 120)])
def test_an_update_equals_the_closed_form_under_the_old_penalties(shape):
    full, early, late = make_growing_ratings(*shape)
    updated = tastemap.fit("ease", early).update(late)
    old_penalties = updated.method.penalty / updated.method.item_scales**2
    np.testing.assert_allclose(
        compute_scores(updated), compute_closed_form(full, old_penalties), atol=5e-5
    )


def test_blocks_approximate_the_dense_inverse_for_every_item():
    ratings = matrix_to_ratings(make_community_matrix())
    model = tastemap.fit("ease", ratings, max_size=80)
    exact = compute_scores(tastemap.fit("ease", ratings))
    actual = compute_scores(model)
    assert isinstance(model.method.solution, BlockSolution)
    assert "approximate" in model.notes
    assert min(np.corrcoef(a, b)[0, 1] for a, b in zip(exact.T, actual.T, strict=True)) > 0.95


def test_an_update_in_blocks_links_a_new_item_to_its_community():
    full = make_community_matrix()
    early = full.copy()
    early[:, -1] = np.nan
    model = tastemap.fit("ease", matrix_to_ratings(early), max_size=80)
    updated = model.update(matrix_to_ratings(np.where(np.isnan(early), full, np.nan)))
    exact = compute_scores(tastemap.fit("ease", matrix_to_ratings(full)))
    assert np.corrcoef(compute_scores(updated)[:, -1], exact[:, -1])[0, 1] > 0.95


def test_notes_record_a_refit_forced_by_new_users():
    _, early, late = make_growing_ratings(70, 120)
    notes = tastemap.fit("ease", early, max_size=60).update(late).notes
    assert notes["refitted_at_users"] == 70
    assert "approximate" in notes
