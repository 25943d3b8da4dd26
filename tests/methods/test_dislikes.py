"""In every method, a dislike must not raise similar items into a list."""

import numpy as np
import pytest

import tastemap
from helpers import make_ratings_frame, parametrize_methods
from tastemap.inference.top_k import find_top_items
from tastemap.methods.registry import METHODS

GENRE_COUNT = 6
GENRE_SIZE = 8


@pytest.fixture(scope="module")
def genre_ratings():
    """Each user rates most of one genre, mostly highly, and a few other items at random."""
    rng = np.random.default_rng(0)
    in_genre = (
        np.arange(420)[:, None] % GENRE_COUNT == np.arange(GENRE_COUNT * GENRE_SIZE) // GENRE_SIZE
    )
    stars = rng.choice([1, 2, 3, 4, 5], in_genre.shape, p=[0.05, 0.05, 0.1, 0.35, 0.45])
    stars = np.where(in_genre, stars, rng.integers(1, 6, in_genre.shape))
    user, item = np.nonzero(rng.random(in_genre.shape) < np.where(in_genre, 0.8, 0.08))
    return tastemap.read_ratings(
        make_ratings_frame(np.column_stack([user, item, stars[user, item]]))
    )


@pytest.fixture(scope="module")
def movielens(real_data):
    return tastemap.read_ratings(real_data / "ml-latest-small/ratings.csv")


def count_disliked_genre_items(method, with_dislikes):
    """Return the mean count in a top 10, over all pairs of a liked and a disliked genre."""
    pairs = [(a, b) for a in range(GENRE_COUNT) for b in range(GENRE_COUNT) if a != b]
    rows = [(f"{a}{b}", a * GENRE_SIZE + i, 5) for a, b in pairs for i in range(3)]
    if with_dislikes:
        rows += [(f"{a}{b}", b * GENRE_SIZE + i, 1) for a, b in pairs for i in range(2)]
    histories = tastemap.read_ratings(make_ratings_frame(rows))
    ids = method.ratings.items.ids.astype(int)
    lists = ids[
        find_top_items(method, method.fold_in_users(histories), 10, ids % GENRE_SIZE > 2)[0]
    ]
    genre = np.array([int(user[1]) for user in histories.users])
    return (lists // GENRE_SIZE == genre[:, None]).sum(axis=1).mean()


@pytest.mark.parametrize("name", parametrize_methods(name for name in METHODS if name != "umap"))
def test_dislikes_do_not_promote_their_genre(genre_ratings, name):
    method = tastemap.fit(name, genre_ratings).method
    before, after = (count_disliked_genre_items(method, flag) for flag in (False, True))
    assert after <= before + 0.3  # Any rating causes some noise. Promotion would add 1 to 4.


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ease", "cosine", "isomap", "als", "eigentaste"])
def test_disliking_two_blockbusters_does_not_promote_their_sequels(movielens, name):
    likes = dict.fromkeys([1251, 1237, 2019, 4973, 307, 1199], 5)
    dislikes = {260: 0.5, 4993: 0.5}
    sequels = {"1196", "1210", "5952", "7153"}
    model = tastemap.fit(name, movielens)
    before, after = (
        set(model.recommend(history=h, exclude=dislikes).item_id) for h in (likes, likes | dislikes)
    )
    assert after & sequels <= before
