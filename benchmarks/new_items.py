"""New items: recall among withheld items, linear against nonlinear maps, and CPU time."""

import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge
from sklearn.preprocessing import normalize

import tastemap
from benchmarks.rows import Bench, format_row
from tastemap.content.space import ContentSpace, compute_spectral_coordinates
from tastemap.manifold import align
from tastemap.manifold.neighbors import NeighborIndex
from tastemap.methods.rows import normalize_rows
from tastemap.ratings.catalogue import Catalogue
from tastemap.ratings.table import Ratings

N = 20
NEIGHBOR_COUNT = 20
LANDMARK_COUNT = 2_000
ALIGNED_DIMENSIONS = 64


def read_citeulike(data: Path) -> Ratings:
    """An article's tags are its description."""

    def read_lists(name: str) -> list[list[str]]:
        return [line.split()[1:] for line in (data / "citeulike-a" / name).read_text().splitlines()]

    tags = (data / "citeulike-a" / "tags.dat").read_text().splitlines()
    descriptions = [" ".join(tags[int(tag)] for tag in row) for row in read_lists("item-tag.dat")]
    items = pd.DataFrame({"item_id": range(len(descriptions)), "description": descriptions})
    log = pd.Series(read_lists("users.dat")).explode().rename_axis("user_id")
    return tastemap.read_ratings(log.reset_index(name="item_id"), items=items, title_column="none")


def withhold_items(ratings: Ratings, is_withheld: np.ndarray) -> tuple[Ratings, Ratings]:
    """Return the pairs of the other items, and the withheld items' liked pairs of known users."""
    train = replace(ratings.take(~is_withheld[ratings.item]), timeless=True)
    is_known = train.users.get_rows(ratings.users)[ratings.user] >= 0
    return train, ratings.take(is_withheld[ratings.item] & ratings.liked & is_known)


def load_splits(data: Path) -> dict[str, tuple[Ratings, Ratings]]:
    """Every fifth item that has content is withheld with all of its events."""
    articles = read_citeulike(data)
    is_described = np.array(
        [id_ in articles.catalogue.columns["description"] for id_ in articles.items]
    )
    splits = {
        "CiteULike-a": withhold_items(
            articles, is_described & (articles.items.ids.astype(int) % 5 == 0)
        )
    }
    for name, path in {
        "Online Retail": data / "online-retail" / "online_retail.csv.gz",
        "ml-latest-small": data / "ml-latest-small",
    }.items():
        ratings = tastemap.read_ratings(path).without_guests().compact()
        splits[name] = withhold_items(ratings, np.arange(len(ratings.items)) % 5 == 0)
    return splits


def compute_recall(scores: np.ndarray, test: Ratings) -> float:
    """`scores` has a row for each user of `test`, and a column for each of its items."""
    top = np.argpartition(-scores, N, axis=1)[:, :N]
    hits = test.get_pair_indices(np.arange(len(top))[:, None], top) >= 0
    return float(np.mean(hits.sum(axis=1) / test.user_counts))


def get_histories(train: Ratings, test: Ratings) -> csr_array:
    histories = train.take_users(train.users.get_rows(test.users))
    return histories.matrix(histories.liked.astype(np.float32))


def score_by_tf_idf(train: Ratings, test: Ratings) -> np.ndarray:
    """The cosine of each withheld item to the sum of the user's liked items."""
    catalogue = train.catalogue
    descriptions = catalogue.columns.get("description", {})
    documents = [
        " ".join(
            [
                catalogue.titles.get(id_, ""),
                descriptions.get(id_, ""),
                *catalogue.genres.get(id_, ()),
            ]
        )
        for id_ in train.items.union(test.items)
    ]
    vectors = TfidfVectorizer(token_pattern=r"\w+", binary=True).fit_transform(documents)
    profiles = get_histories(train, test) @ vectors[: len(train.items)]
    return (profiles @ vectors[len(train.items) :].T).toarray()


def score_by_model(train: Ratings, test: Ratings) -> np.ndarray:
    """Every method orders unrated items alike, so the cheapest one is fitted."""
    lists = tastemap.fit("popular", train).recommend_all(N, only=test.items.ids)
    user = test.users.get_rows(lists.user_id)
    lists = lists[user >= 0]
    scores = np.zeros(test.shape, np.float32)
    scores[user[user >= 0], test.items.get_rows(lists.item_id)] = 1 / lists["rank"]
    return scores


def measure_accuracy(bench: Bench) -> Iterator[str]:
    for name, (train, test) in load_splits(bench.data).items():
        recall = compute_recall(score_by_model(train, test), test)
        baseline = compute_recall(score_by_tf_idf(train, test), test)
        yield format_row(
            f"Recall@{N} among withheld items, {name}",
            f"{recall:.3f}",
            "TF-IDF profile",
            f"{baseline:.3f}",
            f"{recall / baseline - 1:+.0%}",
            f"{len(test.items):,} items, {len(test.users):,} users",
        )


def predict_positions(
    space: ContentSpace, rows: np.ndarray, new: np.ndarray
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield every item's position under each map from the features of the training `rows`."""
    features = csr_array(normalize(space.features))  # Euclidean distances need equal lengths
    # An item without features would be every item's nearest neighbour.
    described = np.flatnonzero(np.diff(features.indptr))
    rows = np.intersect1d(rows, described)
    coordinates = space.positions[rows]

    def replace_new(predicted: np.ndarray) -> np.ndarray:
        positions = space.positions.copy()
        positions[new] = normalize_rows(predicted)
        return positions

    yield "linear (ridge)", space.positions

    kernel = Nystroem("rbf", gamma=0.5, n_components=min(LANDMARK_COUNT, len(rows)), random_state=0)
    ridge = Ridge(0.5).fit(kernel.fit_transform(features[rows]), coordinates)
    yield "RBF kernel ridge", replace_new(ridge.predict(kernel.transform(features[new])))

    neighbors, distances = NeighborIndex(features[rows]).nearest(NEIGHBOR_COUNT, features[new])
    weights = np.maximum(1 - distances**2 / 2, 0) ** 2
    yield (
        "nearest neighbours",
        replace_new(np.einsum("ij,ijk->ik", weights, coordinates[neighbors])),
    )

    pairs = np.searchsorted(described, rows), np.arange(len(rows))
    aligned = np.zeros((features.shape[0], ALIGNED_DIMENSIONS), np.float32)
    aligned[described], _ = align(
        features[described], coordinates, pairs, n_components=ALIGNED_DIMENSIONS
    )
    yield "Laplacian alignment", normalize_rows(aligned)


def measure_maps(bench: Bench) -> Iterator[str]:
    """Each map's positions, alone and blended with the features' cosine as in a list."""
    for name, (train, test) in load_splits(bench.data).items():
        items = train.items.union(test.items)
        is_established = np.ones(len(train.items), bool)
        space = ContentSpace.fit(train, items, is_established)
        rows, _ = compute_spectral_coordinates(train, is_established)
        new = np.arange(len(train.items), len(items))
        histories = get_histories(train, test)
        histories.resize(len(test.users), len(items))
        for map_name, positions in predict_positions(space, rows, new):
            variant = replace(space, positions=positions)
            profiles = variant.build_profiles(histories)
            alone = compute_recall(profiles.positions @ positions[new].T, test)
            blended = compute_recall(variant.take_rows(new).compute_similarities(profiles), test)
            yield format_row(
                f"Recall@{N}, {name}, {map_name}",
                f"{blended:.3f}",
                note=f"{alone:.3f} by position alone",
            )


def generate_shop(item_count: int) -> Ratings:
    """Each item has 60 words of a Zipf vocabulary and about 10 clicks, except for a new tenth."""
    rng = np.random.default_rng(0)
    ids = list(map(str, range(item_count)))
    words = (rng.zipf(1.2, (item_count, 60)) % item_count).tolist()
    catalogue = Catalogue(
        {id_: f"Item {id_}" for id_ in ids},
        columns={
            "description": {
                id_: " ".join(f"w{word}" for word in row)
                for id_, row in zip(ids, words, strict=True)
            }
        },
        text_columns=("description",),
    )
    log = pd.DataFrame(
        {
            "user_id": rng.integers(item_count // 2, size=9 * item_count),
            "item_id": rng.integers(item_count * 9 // 10, size=9 * item_count),
        }
    )
    return tastemap.read_ratings(log).with_catalogue(catalogue)


def measure_cost(bench: Bench) -> Iterator[str]:
    """CPU time of the first list, which learns the map, and of each later one."""
    tastemap.fit("popular", generate_shop(1_000)).recommend(user=1)  # imports and compiles
    for item_count in 25_000, 100_000:
        model = tastemap.fit("popular", generate_shop(item_count))
        times = [time.process_time()]
        for user in range(21):
            model.recommend(user=user)
            times.append(time.process_time())
        first, *later = np.diff(times)
        yield format_row(
            f"Placing new items among {item_count:,} with descriptions",
            f"{first:.1f} s of CPU",
            note=f"then {np.median(later) * 1e3:.0f} ms a list",
        )
