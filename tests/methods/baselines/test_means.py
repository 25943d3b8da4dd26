"""Known answers of the baselines."""

import numpy as np

import tastemap
from helpers import make_ratings_frame


def test_item_mean_is_the_mean():
    model = tastemap.fit(
        "item_mean", make_ratings_frame([(1, "x", 5), (2, "x", 2), (2, "y", 1), (3, "y", 1)])
    )
    assert model.predict_new({}, ["x", "y"]).tolist() == [3.5, 1]


def test_bias_recovers_an_additive_table():
    rows = [(u, i, 5 + u % 3 + (i % 5) / 2) for u in range(300) for i in range(200)]
    frame = make_ratings_frame(rows)
    assert np.abs(tastemap.fit("bias", frame).predict(frame) - frame.rating).max() < 0.04
