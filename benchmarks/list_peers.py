"""The peers on Gowalla, in their own environment: python -m benchmarks.list_peers DATA NAME."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

from benchmarks import gowalla


def build_matrix(train):
    return csr_matrix((np.ones(len(train), np.float32), (train.user_id, train.item_id)))


def build_list_frame(items):
    user, position = np.indices(items.shape).reshape(2, -1)
    return pd.DataFrame({"user_id": user, "item_id": items.ravel(), "rank": position + 1})


def fit_implicit(train):
    from implicit.als import AlternatingLeastSquares

    with threadpool_limits(1, "blas"):  # as implicit advises: it has threads of its own
        model = AlternatingLeastSquares(256, 100, 30, iterations=15, random_state=0)
        rows = build_matrix(train)
        model.fit(rows, show_progress=False)
    return model, rows


def rank_implicit(fitted):
    model, rows = fitted
    return build_list_frame(model.recommend(np.arange(rows.shape[0]), rows, N=gowalla.N)[0])


def fit_sansa(train):
    """A density of 0.002 adds 0.004 to its validation recall, and takes three times as long."""
    import sansa

    config = sansa.SANSAConfig(
        l2=60,
        weight_matrix_density=5e-4,
        gramian_factorizer_config=sansa.ICFGramianFactorizerConfig(),
        lower_triangle_inverter_config=sansa.UMRUnitLowerTriangleInverterConfig(
            scans=1, finetune_steps=5
        ),
    )
    model = sansa.SANSA(config)
    rows = build_matrix(train)
    model.fit(rows.copy())
    return model, rows


def rank_sansa(fitted):
    """SANSA gives sparse scores, and leaves the ranking to its user."""
    model, rows = fitted
    lists = np.zeros((rows.shape[0], gowalla.N), int)
    for start in range(0, len(lists), 1000):
        histories = rows[start : start + 1000]
        scores = model.forward(histories).tocsr() - 1e6 * histories
        for user in range(histories.shape[0]):
            entries = slice(*scores.indptr[user : user + 2])
            values = scores.data[entries]
            count = min(gowalla.N, entries.stop - entries.start)
            best = np.argpartition(-values, count - 1)[:count]
            lists[start + user, :count] = scores.indices[entries][best[np.argsort(-values[best])]]
    return build_list_frame(lists)


PEERS = {"implicit": (fit_implicit, rank_implicit), "sansa": (fit_sansa, rank_sansa)}

if __name__ == "__main__":
    print(json.dumps(vars(gowalla.evaluate_recommender(Path(sys.argv[1]), *PEERS[sys.argv[2]]))))
