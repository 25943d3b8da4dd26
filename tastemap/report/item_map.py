"""The served model's items on a plane, with their similar items and lists for synthetic users."""

import re
from collections import Counter
from typing import Any

import numpy as np

from tastemap._utils.arrays import Floats, Ints
from tastemap.inference.model import Model
from tastemap.inference.rules import Rules
from tastemap.inference.top_k import find_nearest_items
from tastemap.ratings.title_search import SearchTerms
from tastemap.ratings.titles import parse_title
from tastemap.report.layout import compute_layout, compute_trustworthiness
from tastemap.report.style import GENRE_COLORS

MAX_ITEMS = 1_500
MIN_USERS = 5
"""With fewer users, an item's position is unreliable, and its neighbours could identify them."""
N_NEIGHBORS = 20
N_SIMILAR = 10
N_SAMPLED = 250
HALF_EXTENTS = 1, 0.7
N_TASTES = 3
N_LIKED = 3
N_RECOMMENDED = 5


def build_item_map(model: Model) -> dict[str, Any] | None:
    """`items` lists the mapped items by popularity, then the unmapped items similar to them."""
    ratings = model.ratings
    method = model.method
    counts = ratings.item_counts
    rows = np.argsort(-counts, kind="stable")[: min(MAX_ITEMS, (counts >= MIN_USERS).sum())]
    if len(rows) < 3:
        return None
    points, neighbors, trustworthiness = _embed_items(model, rows)
    allowed = model.recommender.apply_rules(Rules()).allowed
    similar = [row[row >= 0] for row in find_nearest_items(method, rows, N_SIMILAR, allowed)[0]]
    index_by_row = {
        row: index for index, row in enumerate(dict.fromkeys(np.concatenate([rows, *similar])))
    }
    ids = method.rankable_items.ids[list(index_by_row)]
    items: list[dict[str, Any]] = [{"title": ratings.catalogue.get_title(id_)} for id_ in ids]

    genres = [ratings.catalogue.genres.get(id_, ()) for id_ in ids[: len(rows)]]
    genre_counts = Counter(name for item_genres in genres for name in item_genres)
    colored_genres = [name for name, _ in genre_counts.most_common(len(GENRE_COLORS))]
    for index, (x, y) in enumerate(points.round(4).tolist()):
        colors = [colored_genres.index(name) for name in genres[index] if name in colored_genres]
        items[index] |= _describe_title(ids[index], items[index]["title"]) | {
            "x": x,
            "y": y,
            "users": int(counts[rows[index]]),
            "genres": genres[index],
            "genre": max(colors, default=-1),  # the rarest genre is the most informative
            "similar": [index_by_row[row] for row in similar[index]],
        }
    index_by_id = {id_: index for index, id_ in enumerate(ids[: len(rows)])}
    tastes = [
        _recommend_for_history(model, list(ids[liked]), index_by_id)
        for liked in _sample_histories(points, neighbors)
    ]
    return {
        "items": items,
        "genres": colored_genres,
        "trustworthiness": trustworthiness,
        "tastes": tastes,
    }


def _describe_title(item_id: str, title: str) -> dict[str, Any]:
    """Return a short label, and the terms that the page's search matches."""
    label = title[:200].split(" (")[0]
    label = re.sub(r"^([^:]+), (The|An?)(?=$|:)", r"\2 \1", label)
    return {
        "label": label if len(label) <= 28 else f"{label[:26].rstrip()}…",
        "id": item_id,
        "terms": SearchTerms.from_title(item_id, parse_title(title))._asdict(),
    }


def _embed_items(model: Model, rows: Ints) -> tuple[Floats, Ints, float | None]:
    """Return coordinates in [-1, 1], the neighbour graph, and the layout's trustworthiness."""
    index_by_row = np.full(
        len(model.method.rankable_items) + 1, -1
    )  # the extra entry maps -1 to -1
    index_by_row[rows] = np.arange(len(rows))

    def rank_neighbors(items: Ints, n: int) -> Ints:
        neighbor_rows, _ = find_nearest_items(model.method, items, n, index_by_row[:-1] >= 0)
        return np.asarray(index_by_row[neighbor_rows])

    neighbors = rank_neighbors(rows, N_NEIGHBORS)
    weights = model.ratings.item_counts[rows].astype(float)
    points = compute_layout(neighbors, weights, model.method.seed)
    # Stretch to the page's aspect ratio first, so that trustworthiness measures what is drawn.
    points = (2 * (points - points.min(axis=0)) / np.ptp(points, axis=0) - 1) * HALF_EXTENTS
    sample = np.random.default_rng(model.method.seed).permutation(len(rows))[:N_SAMPLED]
    ranked = rank_neighbors(rows[sample], len(rows) - 1)
    return points, neighbors, compute_trustworthiness(points, sample, ranked)


def _sample_histories(points: Floats, neighbors: Ints) -> list[list[int]]:
    """Sample popular items that are far apart, each with its most popular close neighbours."""
    popular_points = points[: max(len(points) // 10, N_TASTES)]
    seeds = [0]
    while len(seeds) < N_TASTES:
        distances = np.linalg.norm(popular_points[:, None] - popular_points[seeds], axis=2)
        seeds.append(int(distances.min(axis=1).argmax()))
    close_neighbors = [
        sorted(index for index in neighbors[seed, :5].tolist() if index >= 0) for seed in seeds
    ]
    return [[seed, *close][:N_LIKED] for seed, close in zip(seeds, close_neighbors, strict=True)]


def _recommend_for_history(
    model: Model, liked: list[str], index_by_id: dict[str, int]
) -> dict[str, Any]:
    recommender = model.recommender
    listing = recommender.recommend(
        None, liked, N_RECOMMENDED, recommender.apply_rules(Rules())
    ).columns
    entries = zip(listing["item_id"], listing["title"], listing["reason"], strict=True)
    return {
        "liked": [index_by_id[id_] for id_ in liked],
        "list": [
            {"at": index_by_id.get(id_), "title": title, "reason": reason}
            for id_, title, reason in entries
        ],
    }
