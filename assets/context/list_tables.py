"""Rows of `recommendations`, `similar_items` and `bought_together`."""

from typing import Any

import numpy as np
import pyarrow as pa

from tastemap._utils.parallel import split_blocks
from tastemap.assets.context.tables import encode_ids
from tastemap.inference.precomputed import Precomputed
from tastemap.inference.recommender import Recommender, Relation
from tastemap.inference.rules import Rules
from tastemap.ratings.ids import Vocabulary

LIST_COLUMNS = pa.schema(
    {
        "user_id": pa.string(),
        "rank": pa.int32(),
        "item_id": pa.string(),
        "score": pa.float64(),
        "predicted_rating": pa.float64(),
        "because": pa.list_(pa.string()),
        "reason": pa.string(),
    }
)


def build_recommendation_rows(
    recommender: Recommender, users: Vocabulary, lists: Precomputed, n: int
) -> Any:
    """Return the first `n` entries of each of `users`, as an Arrow table."""
    user, rank, entry_indices = lists.get_top_entries(n)
    parts = [LIST_COLUMNS.empty_table()]
    for part in split_blocks(len(entry_indices), 100_000):
        columns = recommender.build_columns(
            lists.item[entry_indices[part]], lists.get_details(entry_indices[part])
        )
        parts.append(_build_table(columns | {"user_id": users.ids[user[part]], "rank": rank[part]}))
    return pa.concat_tables(parts)


def build_anonymous_rows(recommender: Recommender, n: int) -> Any:
    columns = recommender.recommend(None, None, n, recommender.apply_rules(Rules())).columns
    length = len(columns["item_id"])
    return _build_table(columns | {"user_id": [None] * length, "rank": range(1, length + 1)})


def build_related_rows(
    recommender: Recommender, relation: Relation, n: int, item_count: int
) -> dict[str, Any]:
    """Cover the `item_count` most rated items, including those that the rules exclude."""
    ids = recommender.method.rankable_items
    items = np.sort(recommender.items.by_popularity[:item_count])
    related, scores = recommender.find_related(items, n, recommender.apply_rules(Rules()), relation)
    item, position = np.nonzero(related >= 0)
    id_column = "similar_id" if relation == "similar" else "other_id"
    return {
        "item_id": encode_ids(ids, items[item]),
        "rank": position + 1,
        id_column: encode_ids(ids, related[item, position]),
        "score": scores[item, position],
    }


def _build_table(columns: dict[str, Any]) -> Any:
    arrays = [pa.array(columns[field.name], field.type, from_pandas=True) for field in LIST_COLUMNS]
    return pa.Table.from_arrays(arrays, schema=LIST_COLUMNS)
