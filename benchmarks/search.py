"""The title search: its accuracy on mistyped titles, and its latency on a large catalogue."""

import random
import re
import time
from collections.abc import Callable, Iterator
from string import ascii_lowercase

import numpy as np
import pandas as pd

from benchmarks.rows import Bench, format_row
from tastemap.ratings.title_search import NUMBERS, TitleSearch
from tastemap.ratings.titles import Title, parse_title

QUERY_COUNT = 500
LARGE_TITLE_COUNT = 100_000


def replace_letters(text: str, rng: random.Random, edit: Callable[[str], str]) -> str:
    """Apply `edit` to two adjacent letters, chosen at random."""
    indices = [match.start() for match in re.finditer("(?=[a-z]{2})", text)]
    if not indices:
        return text
    index = rng.choice(indices)
    return text[:index] + edit(text[index : index + 2]) + text[index + 2 :]


def perturb_title(text: str, rng: random.Random) -> dict[str, str]:
    letter = rng.choice(ascii_lowercase)
    words = text.split()
    return {
        "a letter dropped": replace_letters(text, rng, rng.choice),
        "a letter replaced": replace_letters(text, rng, lambda pair: pair[0] + letter),
        "a letter added": replace_letters(text, rng, letter.join),
        "two letters swapped": replace_letters(text, rng, lambda pair: pair[::-1]),
        "words joined": "".join(words),
        "plural changed": text.removesuffix("s") if text.endswith("s") else f"{text}s",
        "numbers as digits": " ".join(NUMBERS.get(word, word) for word in words if word != "part"),
    }


def read_titles(bench: Bench) -> tuple[dict[str, Title], list[int]]:
    """Return the titles of ml-latest-small and their rating counts, most rated first."""
    directory = bench.data / "ml-latest-small"
    counts = pd.read_csv(next(directory.glob("ratings.csv*"))).movieId.value_counts()
    titles = pd.read_csv(next(directory.glob("movies.csv*")), index_col="movieId").title
    return {str(id_): parse_title(titles[id_]) for id_ in counts.index}, counts.tolist()


def measure_accuracy(bench: Bench) -> Iterator[str]:
    titles, counts = read_titles(bench)
    index = TitleSearch(titles)
    texts = [title.main for title in titles.values()]
    rng = random.Random(0)
    for sample_name, weights in ("by popularity", counts), ("uniformly", None):
        results = pd.DataFrame(
            {"kind": kind, "is_hit": row in index.search(query)[:3]}
            for row in rng.choices(range(len(texts)), weights, k=QUERY_COUNT)
            for kind, query in perturb_title(texts[row], rng).items()
            if query != texts[row]
        )
        hit_rates = results.groupby("kind").is_hit.mean()
        yield format_row(
            f"title in the first three, {len(results):,} mistyped titles drawn {sample_name}",
            f"{results.is_hit.mean():.1%}",
            note=", ".join(f"{kind} {rate:.1%}" for kind, rate in hit_rates.items()),
        )


def measure_latency(bench: Bench) -> Iterator[str]:
    """Titles are drawn from real words. A tenth are altered, as a vocabulary grows with size."""
    real_titles = [title.main.split() for title in read_titles(bench)[0].values()]
    words = [word for title in real_titles for word in title]
    rng = random.Random(0)

    def draw_word() -> str:
        suffix = "".join(rng.choices(ascii_lowercase, k=2)) if rng.random() < 0.1 else ""
        return rng.choice(words) + suffix

    texts = [
        " ".join(draw_word() for _ in title)
        for title in rng.choices(real_titles, k=LARGE_TITLE_COUNT)
    ]
    start = time.perf_counter()
    index = TitleSearch({str(row): parse_title(text) for row, text in enumerate(texts)})
    index.search("warm up")
    build_seconds = time.perf_counter() - start
    milliseconds = []
    for text in texts[:QUERY_COUNT]:
        query = rng.choice(list(perturb_title(text, rng).values()))
        start = time.perf_counter()
        index.search(query)
        milliseconds.append(1e3 * (time.perf_counter() - start))
    median, tail = np.percentile(milliseconds, [50, 95])
    yield format_row(
        f"search of {LARGE_TITLE_COUNT:,} titles, median",
        f"{median:.1f} ms",
        note=f"95th percentile {tail:.1f} ms; the index takes {build_seconds:.1f} s to build",
    )
