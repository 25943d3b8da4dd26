"""Synthetic ratings whose tastes lie on a known curved surface.

Each user is a point z on a flat square. Each item is a wave over that square, cos(w·z + phase),
so the users' rating vectors trace the square bent through the space of items. Waves much longer
than the square leave it flat; short ones fold it. Items of one genre have similar waves.
"""

import numpy as np

from tastemap._utils.arrays import Floats, Ints
from tastemap.errors import TastemapError
from tastemap.ratings.catalogue import Catalogue
from tastemap.ratings.ids import Vocabulary
from tastemap.ratings.table import Ratings
from tastemap.ratings.time_span import DAY

GENRES = ("Action", "Comedy", "Documentary", "Drama", "Romance", "Sci-Fi")
DEMO_RATINGS = 30_000
MAX_RATINGS = 200_000_000

START_TIME = 1_577_836_800  # 2020-01-01


def planted_tastes(n_users: int, seed: int = 0) -> Floats:
    """Return the true coordinates of the users that `generate` creates.

    Args:
        n_users: The number of users, as passed to `generate`.
        seed: The seed, as passed to `generate`.

    Returns:
        An (n_users, 2) array of points in [-1, 1], in the order of `Ratings.users`.

    Examples:
        >>> planted_tastes(200, seed=1).shape
        (200, 2)
    """
    return np.random.default_rng([seed, 1]).uniform(-1, 1, (n_users, 2))


def generate_demo(n_ratings: int | None = None) -> Ratings:
    """Generate 600 users and 300 items by default; 70,000 and 10,000 at ten million ratings."""
    n_ratings = DEMO_RATINGS if n_ratings is None else n_ratings
    growth = n_ratings / DEMO_RATINGS
    user_power, item_power = (0.82, 0.604) if growth > 1 else (0.5, 0.5)
    return generate(round(600 * growth**user_power), round(300 * growth**item_power), n_ratings)


def generate(
    n_users: int = 600,
    n_items: int = 300,
    n_ratings: int = DEMO_RATINGS,
    seed: int = 0,
    *,
    curvature: float = 2.0,
    signal: float = 0.8,
    noise: float = 0.5,
    bias: float = 0.35,
    selection: float = 0.6,
    step: float = 1.0,
) -> Ratings:
    """Generate ratings from 1 to 5 whose users lie on a known curved surface.

    Args:
        n_users: The number of users.
        n_items: The number of items. One that nobody happens to rate is omitted.
        n_ratings: The exact number of ratings.
        seed: The random seed.
        curvature: The typical angle, in radians, through which the surface turns between its
            centre and its edge: 0 is flat, and 5 is strongly folded.
        signal: The standard deviation of taste. With `bias=0`, 0 gives pure noise.
        noise: The standard deviation of the error.
        bias: The standard deviation of the user and item offsets.
        selection: The probability that a user rates the better liked of two items.
        step: The unit that ratings are rounded to. With 0 they are neither rounded nor clipped.

    Returns:
        The ratings, with times, titles and genres.

    Raises:
        TastemapError: Unless n_users <= n_ratings <= n_users * n_items, or if `n_ratings` is
            above 200 million.

    Examples:
        >>> generate(n_users=20, n_items=10, n_ratings=150).shape
        (20, 10)
    """
    if not 0 < n_users <= n_ratings <= min(n_users * n_items, MAX_RATINGS):
        raise TastemapError(
            f"Cannot generate {n_ratings:,} ratings by {n_users:,} users of {n_items:,} items: "
            f"each user rates from one item to all, and the limit is {MAX_RATINGS:,} ratings."
        )
    rng = np.random.default_rng([seed, 0])
    counts = _sample_rating_counts(rng, n_users, n_items, n_ratings)
    user = np.repeat(np.arange(n_users, dtype=np.int32), counts)
    genre = rng.integers(len(GENRES), size=n_items)
    waves = sample_item_waves(rng, genre, max(curvature, 0.02))
    x, y = planted_tastes(n_users, seed).astype(np.float32).T[:, user]

    band_start, band_width = _compute_rank_bands(rng, counts, user, n_items)
    by_popularity = rng.permutation(n_items).astype(np.int32)
    item, alternative = (
        by_popularity[band_start + rng.integers(band_width, dtype=np.int32)] for _ in range(2)
    )
    taste = compute_affinity(waves, item, x, y)
    alternative_taste = compute_affinity(waves, alternative, x, y)
    swap_mask = (alternative_taste > taste) & (rng.random(n_ratings) < (selection if signal else 0))
    item = np.where(swap_mask, alternative, item)
    taste = np.where(swap_mask, alternative_taste, taste)

    value = rng.normal(3.4, noise, n_ratings) + signal / (taste.std() or 1) * taste
    value += rng.normal(0, bias, n_users)[user] + rng.normal(0, bias, n_items)[item]
    if step:
        value = np.clip(np.round(value / step) * step, 1, 5)
    arrival = START_TIME + rng.uniform(0, 1000 * DAY, n_users)
    time = np.round(arrival[user] + rng.exponential(90 * DAY, n_ratings))

    users = make_numeric_ids(n_users)
    items = make_numeric_ids(n_items)
    catalogue = make_catalogue(rng, items, genre)
    return Ratings.from_rows(users, items, user, item, value, time, catalogue).compact()


def _sample_rating_counts(
    rng: np.random.Generator, n_users: int, n_items: int, n_ratings: int
) -> Ints:
    """Give each user a minimum count, and a log-normal fraction of the remainder."""
    weight = rng.lognormal(0, 0.9, n_users)
    counts = np.full(n_users, max(n_ratings // n_users // 4, 1))
    while remainder := n_ratings - counts.sum():
        weight[counts == n_items] = 0
        counts = np.minimum(counts + rng.multinomial(remainder, weight / weight.sum()), n_items)
    return counts


def _compute_rank_bands(
    rng: np.random.Generator, counts: Ints, user: Ints, n_items: int
) -> tuple[Ints, Ints]:
    """Return the first rank and the width of the popularity band of each rating.

    A user's bands do not overlap, so no pair is drawn twice. They widen geometrically, which
    makes popularity follow Zipf's law.
    """
    ends = np.cumsum(counts)
    position = np.arange(len(user)) - (ends - counts)[user]
    decay = np.log1p(n_items / 20)
    gap_scale = (n_items - counts) / np.expm1(decay)
    offset = (
        np.expm1(position * (decay / counts)[user]) * gap_scale[user]
        + rng.random(len(counts))[user]
    )
    band_start = (position + offset).astype(np.int32)
    band_end = np.roll(band_start, -1)
    band_end[ends - 1] = n_items
    return band_start, band_end - band_start


def sample_item_waves(rng: np.random.Generator, genre: Ints, curvature: float) -> Floats:
    """Return four rows: each item's two frequencies, its phase, and its mean over the square."""
    angle = 2 * np.pi * genre / len(GENRES) + rng.normal(0, 0.6, len(genre))
    frequency = curvature * rng.uniform(0.5, 1.5, len(genre)) * [np.cos(angle), np.sin(angle)]
    phase = rng.normal(-np.pi / 2, 1.2, len(genre))
    mean = np.cos(phase) * np.sinc(frequency / np.pi).prod(axis=0)
    return np.vstack([frequency, phase, mean]).astype(np.float32)


def compute_affinity(waves: Floats, item: Ints, x: Floats, y: Floats) -> Floats:
    """Evaluate each item's wave, less its mean, at the user coordinates (x, y)."""
    x_frequency, y_frequency, phase, mean = (row[item] for row in waves)
    return np.asarray(np.cos(x_frequency * x + y_frequency * y + phase) - mean)


def make_numeric_ids(count: int) -> Vocabulary:
    return Vocabulary.from_ids(sorted(map(str, range(1, count + 1))))


def make_catalogue(rng: np.random.Generator, items: Vocabulary, genre: Ints) -> Catalogue:
    secondary_genre = (genre + rng.choice([-1, 0, 1], len(genre), p=[0.2, 0.6, 0.2])) % len(GENRES)
    titles = {}
    genres = {}
    for id_, primary, secondary in zip(items, genre, secondary_genre, strict=True):
        titles[id_] = f"Synthetic {GENRES[primary]} {id_}"
        genres[id_] = tuple(sorted({GENRES[primary], GENRES[secondary]}))
    return Catalogue(titles, genres)
