"""The peers' side, run in their own environment: python -m benchmarks.peers DATA NAME SPLIT.

Prints the cost and the score as JSON. Each peer starts from data frames, as tastemap does.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import protocols
from benchmarks.measure import Cost, measure_call

RATING_COLUMNS = ["user_id", "item_id", "rating"]


def predict_surprise(algorithm, train, test):
    import surprise

    data = surprise.Dataset.load_from_df(
        train[RATING_COLUMNS], surprise.Reader(rating_scale=protocols.SCALE)
    )
    algorithm.fit(data.build_full_trainset())
    return [
        prediction.est
        for prediction in algorithm.test(test[RATING_COLUMNS].itertuples(index=False))
    ]


def predict_knn_with_means(train, test):
    import surprise

    algorithm = surprise.KNNWithMeans(sim_options={"name": "pearson"}, verbose=False)
    return predict_surprise(algorithm, train, test)


def predict_svd_plus_plus(train, test):
    import surprise

    return predict_surprise(surprise.SVDpp(cache_ratings=True, random_state=0), train, test)


def predict_myfm(train, test):
    """Ordinal, with each user's and each item's rated set as features: its most accurate form."""
    import myfm
    from scipy import sparse

    rank, sweeps = (16, 100) if len(train) > 500_000 else (10, 200)
    (user, users), (item, items) = (pd.factorize(train[name]) for name in RATING_COLUMNS[:2])
    # A last, empty row and column stand for the ids that training never saw.
    shape = len(users) + 1, len(items) + 1
    rated = sparse.csr_matrix((np.ones(len(train)), (user, item)), shape)

    def build_features(rows):
        lengths = np.sqrt(np.maximum(rows.getnnz(axis=1), 1))
        return sparse.hstack([sparse.eye(rows.shape[0]), sparse.diags(1 / lengths) @ rows], "csr")

    def build_blocks(pairs):
        user = users.get_indexer(pairs.user_id)
        item = items.get_indexer(pairs.item_id)
        sides = (user % shape[0], rated), (item % shape[1], rated.T.tocsr())
        return [myfm.RelationBlock(rows, build_features(sets)) for rows, sets in sides]

    model = myfm.MyFMOrderedProbit(rank=rank, random_seed=0)
    levels = np.unique(train.rating)
    model.fit(
        None, np.searchsorted(levels, train.rating), X_rel=build_blocks(train),
        n_iter=sweeps, group_shapes=[*shape, *shape[::-1]],
    )  # fmt: skip
    return model.predict_proba(None, build_blocks(test)) @ levels


def train_lenskit(scorer, train):
    from lenskit import topn_pipeline
    from lenskit.data import from_interactions_df
    from lenskit.training import TrainingOptions

    pipeline = topn_pipeline(scorer, predicts_ratings=type(scorer).__name__ == "BiasedMFScorer")
    pipeline.train(from_interactions_df(train[RATING_COLUMNS]), TrainingOptions(rng=0))
    return pipeline


def train_als(train):
    from lenskit.als import BiasedMFScorer

    return train_lenskit(BiasedMFScorer(embedding_size=50, regularization=0.12, epochs=15), train)


def predict_lenskit(pipeline, test, query=lambda user: user):
    from lenskit import predict
    from lenskit.data import ItemList

    predicted = pd.Series(np.nan, test.index)
    for user, user_test in test.groupby("user_id"):
        items = ItemList(item_ids=user_test.item_id.to_numpy())
        predicted[user_test.index] = predict(pipeline, query(user), items).scores()
    return predicted.to_numpy()


def build_query(history):
    from lenskit.data import ItemList, RecQuery

    rated = ItemList(item_ids=history.item_id.to_numpy(), rating=history.rating.to_numpy(float))
    return RecQuery(history_items=rated)


PREDICTORS = {
    "knn": predict_knn_with_means,
    "svd++": predict_svd_plus_plus,
    "myfm": predict_myfm,
    "als": lambda train, test: predict_lenskit(train_als(train), test),
}


def measure_ease_ndcg(data):
    """On ratings of 4 or more, with lambda 400; every rated item is barred from the list."""
    from lenskit.data import ItemList
    from lenskit.knn.ease import EASEScorer

    gains = []
    for fold in protocols.FOLDS:
        train, test = protocols.read_100k_fold(data, fold)
        liked = train[train.rating >= protocols.RELEVANT_FROM]
        pipeline = train_lenskit(EASEScorer(regularization=400), liked)
        lists = []
        for user, rated in train[train.user_id.isin(liked.user_id)].groupby("user_id").item_id:
            unrated = ItemList(item_ids=np.setdiff1d(liked.item_id, rated))
            items = pipeline.run("recommender", query=user, items=unrated, n=10).ids()
            lists.append(pd.DataFrame({"user_id": user, "item_id": items, "rank": range(1, 11)}))
        gains.append(protocols.compute_ndcg(pd.concat(lists), test))
    return Cost(0, 0, float(np.mean(gains)))


def measure_new_users(data):
    """RMSE from ten ratings, and the time of one top-10 from twenty."""
    from lenskit import recommend

    train, revealed, test = protocols.split_new_users(data)
    pipeline = train_als(train)
    histories = dict(list(revealed.groupby("user_id")))
    predicted = predict_lenskit(pipeline, test, lambda user: build_query(histories[user]))
    history = protocols.read_new_user_history(data)
    cost = measure_call(lambda: recommend(pipeline, build_query(history), n=10), repeats=500)
    return Cost(cost.seconds, cost.peak, protocols.compute_rmse(predicted, test))


def measure_rating_error(data, name, split):
    return protocols.measure_rating_error(PREDICTORS[name], data, split, warm_rows=2000)


if __name__ == "__main__":
    directory, peer, *splits = sys.argv[1:]
    other_benchmarks = {"ease": measure_ease_ndcg, "newcomers": measure_new_users}
    cost = (
        other_benchmarks[peer](Path(directory))
        if peer in other_benchmarks
        else measure_rating_error(Path(directory), peer, *splits)
    )
    print(json.dumps(vars(cost)))
