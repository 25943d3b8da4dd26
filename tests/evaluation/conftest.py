import numpy as np
import pandas as pd
import pytest

from tastemap.evaluation.folds import Folds
from tastemap.evaluation.splits import SplitSettings, Splitter
from tastemap.ratings.submatrix import Thresholds


@pytest.fixture
def make_error_rows():
    """Build per-user error rows for candidates with the given RMSEs, on shared noise."""

    def make_rows(rmses, users=400, seed=0, by="method", method_noise=0.1, **columns):
        rng = np.random.default_rng(seed)
        counts = rng.integers(5, 40, users)
        user = np.repeat(np.arange(users), counts)
        shared_noise = rng.normal(size=len(user)) * rng.uniform(0.7, 1.3, users)[user]
        frames = []
        for name, rmse in rmses.items():
            error = rmse * (shared_noise + method_noise * rng.normal(size=users)[user])
            sums = {
                "ratings": counts,
                "squared_error": np.bincount(user, error**2),
                "absolute_error": np.bincount(user, np.abs(error)),
            }
            ids = np.arange(users).astype(str)
            frames.append(pd.DataFrame({by: name, "user_id": ids} | sums | columns))
        return pd.concat(frames)

    return make_rows


@pytest.fixture
def make_folds():
    return lambda ratings, **protocol: Folds(
        Splitter(ratings, SplitSettings(**protocol)), Thresholds()
    )
