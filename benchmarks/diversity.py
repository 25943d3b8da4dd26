"""What `diversity` costs and gains, on MovieLens 100K's published folds."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

import tastemap
from benchmarks import protocols
from benchmarks.rows import Bench, format_row

LEVELS = 0, 0.3, 0.5, 0.7, 1


def measure_diversity(bench: Bench) -> Iterator[str]:
    rows = []
    items = bench.data / "ml-100k" / "u.item"
    for train, test in protocols.read_folds(bench.data, "100K"):
        model = tastemap.fit("atlas", tastemap.read_ratings(train, items), timeless=True)
        popular = train.item_id.value_counts().index[:100]
        vectors = model.item_embedding
        for level in LEVELS:
            lists = model.recommend_all(10, diversity=level)
            list_vectors = vectors.reindex(lists.item_id, fill_value=0).to_numpy()
            list_vectors = list_vectors.reshape(-1, 10, vectors.shape[1])
            cosines = (list_vectors @ list_vectors.mT)[:, *np.triu_indices(10, 1)]
            popular_fraction = lists.item_id.astype(int).isin(popular).mean()
            figures = (
                protocols.compute_ndcg(lists, test),
                lists.item_id.nunique(),
                popular_fraction,
                cosines.mean(),
            )
            rows.append((level, *figures))
    for level, ndcg, distinct, popular_fraction, similarity in (
        pd.DataFrame(rows).groupby(0).mean().itertuples()
    ):
        note = (
            f"{distinct:.0f} items listed; the 100 most rated take {popular_fraction:.0%} of "
            f"slots; similarity within a list {similarity:.2f}"
        )
        yield format_row(f"atlas on 100K, diversity {level:g}", f"nDCG@10 {ndcg:.3f}", note=note)
