"""A DataFrame of (user, item) pairs to score."""

import numpy as np
import pandas as pd

from tastemap._utils.arrays import Floats, Ints
from tastemap.errors import TastemapError
from tastemap.ratings.ids import Vocabulary
from tastemap.ratings.io.formats.frames import convert_series
from tastemap.ratings.io.values.cells import Column, InvalidValue
from tastemap.ratings.io.values.names import find_named_columns
from tastemap.ratings.io.values.times import parse_times
from tastemap.ratings.table import Ratings


def read_pairs(
    frame: pd.DataFrame, dataset: Ratings
) -> tuple[Vocabulary, Ints, Vocabulary, Ints, Floats]:
    """Return the users, each row's user, the items, each row's item and its time, as for a fit."""
    header, arrays = list(map(str, frame.columns)), {}
    for role, name in {"user": "user_id", "item": "item_id", "time": "rated_at"}.items():
        indices = [header.index(name)] if name in header else find_named_columns(header, role)
        if len(indices) == 1:
            arrays[name] = convert_series(frame.iloc[:, indices[0]])
    if missing := [name for name in ("user_id", "item_id") if name not in arrays]:
        raise TastemapError(f"The frame has no column {' or '.join(missing)}.")
    try:
        times = (
            parse_times(arrays["rated_at"]) if "rated_at" in arrays else np.full(len(frame), np.nan)
        )
    except InvalidValue as error:
        raise TastemapError(f"Row {error.index + 1}: the time {error.problem}") from None
    users = Column.from_arrow(arrays["user_id"]).to_vocabulary(dataset.users)
    return *users, *Column.from_arrow(arrays["item_id"]).to_vocabulary(dataset.items), times
