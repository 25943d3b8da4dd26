"""A shop with three kinds of product, which only their descriptions reveal."""

import numpy as np
import pandas as pd

KINDS = "tea", "garden", "bath"
WORDS = {
    "tea": ["teapot", "cup", "kettle", "saucer", "brew"],
    "garden": ["spade", "seeds", "hose", "rake", "soil"],
    "bath": ["towel", "soap", "sponge", "robe", "steam"],
}
END = pd.Timestamp("2024-06-01")


def make_log(user_count=150):
    """User u buys 8 of the 20 products of kind u % 3, at any time in 100 days."""
    rng = np.random.default_rng(0)
    rows = [
        (str(user), f"{KINDS[user % 3]}{index}", END - pd.Timedelta(minutes=rng.integers(144_000)))
        for user in range(user_count)
        for index in rng.choice(20, 8, replace=False)
    ]
    return pd.DataFrame(rows, columns=["user_id", "item_id", "time"])


def make_items(new_items):
    """Return the items table. `new_items` maps each further id to its kind."""
    rng = np.random.default_rng(0)
    kinds = {f"{kind}{index}": kind for kind in KINDS for index in range(20)} | new_items
    rows = [
        (item_id, f"Hygge {item_id}".replace("-", "_"), " ".join(rng.choice(WORDS[kind], 4, False)))
        for item_id, kind in kinds.items()
    ]
    return pd.DataFrame(rows, columns=["item_id", "title", "description"])


def make_sales(item_id, user_ids):
    return pd.DataFrame({"user_id": list(map(str, user_ids)), "item_id": item_id, "time": END})
