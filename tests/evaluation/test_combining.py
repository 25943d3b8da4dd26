import numpy as np

from tastemap.evaluation.combining import combine_predictions


def test_genres_are_weighted_by_support_and_fall_back_on_the_whole_matrix():
    genres = [([0, 1], [4.0, 2.0], [3, 1]), ([0], [0.0], [1])]
    predicted, covered = combine_predictions(
        np.full(3, 9.0), [tuple(map(np.array, genre)) for genre in genres]
    )
    assert predicted.tolist() == [3, 2, 9]
    assert covered.tolist() == [True, True, False]
