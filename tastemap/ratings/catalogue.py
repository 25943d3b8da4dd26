"""Item metadata: titles, genres and the other columns of the items table."""

from base64 import b64decode, b64encode
from collections.abc import Callable, Collection, Container, Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from tastemap._utils.arrays import Floats


@dataclass(frozen=True, eq=False)
class Catalogue:
    """Metadata by item id. It may list items that nobody rated, and omit rated ones."""

    titles: dict[str, str] = field(default_factory=dict)
    genres: dict[str, tuple[str, ...]] = field(default_factory=dict)
    columns: dict[str, dict[str, bool | float | str]] = field(default_factory=dict)
    """The items table's columns by name, each with its non-empty cells by item id."""
    ignored: dict[str, str] = field(default_factory=dict)
    """The titles of the fee lines and `ignore_items`, which the other fields omit."""
    text_columns: tuple[str, ...] = ()
    attribute_columns: tuple[str, ...] = ()
    """Those of `columns` that describe an item as free text, and as a category or a number."""
    embeddings: dict[str, str] = field(default_factory=dict)
    """The vectors of `embedding_column`, as `encode_embedding` returns them."""

    @property
    def is_empty(self) -> bool:
        return not (self.titles or self.genres or self.columns or self.ignored or self.embeddings)

    def list_ids(self) -> list[str]:
        """Return the sorted ids of all listed items."""
        return sorted({*self.titles}.union(self.genres, self.embeddings, *self.columns.values()))

    def get_title(self, item_id: str) -> str:
        """Return the item's title, or its id if it has none."""
        return self.titles.get(item_id, item_id)

    def merge(self, newer: Catalogue) -> Catalogue:
        """Return the union, in which `newer` takes precedence and ignored items stay ignored."""
        if newer is self or newer.is_empty:
            return self
        if self.is_empty:
            return newer
        columns = {name: self.columns.get(name, {}) | new for name, new in newer.columns.items()}
        union = Catalogue(
            self.titles | newer.titles,
            self.genres | newer.genres,
            self.columns | columns,
            self.ignored | newer.ignored,
            tuple(dict.fromkeys(self.text_columns + newer.text_columns)),
            tuple(dict.fromkeys(self.attribute_columns + newer.attribute_columns)),
            self.embeddings | newer.embeddings,
        )
        return union.ignore_items(union.ignored)

    def ignore_items(self, item_ids: Collection[str]) -> Catalogue:
        """Return a catalogue in which those items are listed only in `ignored`."""
        if not item_ids:
            return self
        titles = {id_: self.get_title(id_) for id_ in sorted(item_ids)}
        catalogue = self._filter_items(lambda id_: id_ not in item_ids)
        return replace(catalogue, ignored=titles | self.ignored)

    def take_content(self, item_ids: Container[str]) -> Catalogue:
        """Return only what describes those items, without other columns such as their stock."""
        columns = {name: self.columns[name] for name in self.text_columns + self.attribute_columns}
        return replace(self, columns=columns, ignored={})._filter_items(item_ids.__contains__)

    def _filter_items(self, predicate: Callable[[str], bool]) -> Catalogue:
        def filter_cells[T](cells: dict[str, T]) -> dict[str, T]:
            return {id_: value for id_, value in cells.items() if predicate(id_)}

        return replace(
            self,
            titles=filter_cells(self.titles),
            genres=filter_cells(self.genres),
            columns={name: filter_cells(cells) for name, cells in self.columns.items()},
            embeddings=filter_cells(self.embeddings),
        )

    def to_frame(self, rated_ids: Iterable[str] = ()) -> pd.DataFrame:
        """Return item_id, title and genres of every listed item and of `rated_ids`."""
        ids = sorted({*self.list_ids(), *rated_ids})
        return pd.DataFrame(
            {
                "item_id": ids,
                "title": [self.titles.get(id_) for id_ in ids],
                "genres": [list(self.genres.get(id_, ())) for id_ in ids],
            }
        )


def encode_embedding(vector: Floats) -> str:
    """Return the vector's direction as base64 of 16-bit floats, a tenth of its decimal size."""
    scaled = vector / (np.abs(vector).max() or 1)
    return b64encode((scaled / max(np.linalg.norm(scaled), 1)).astype("<f2").tobytes()).decode()


def decode_embedding(text: str) -> Floats:
    return np.frombuffer(b64decode(text), "<f2")
