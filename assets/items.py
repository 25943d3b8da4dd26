"""The table `items`."""

from functools import reduce

from pydantic_core import to_json

from tastemap.assets.context.asset import Asset
from tastemap.assets.context.study import Study
from tastemap.ratings.catalogue import Catalogue
from tastemap.ratings.ids import Vocabulary
from tastemap.ratings.table import Ratings
from tastemap.warehouse.inbox.storage import iter_other_partitions, load_current_ratings
from tastemap.warehouse.store.artifacts import Artifact, Result, Slot, Step
from tastemap.warehouse.store.inputs import SOURCE


def items(study: Study, genres: list[str]) -> None:
    """Titles, genres and the other columns of the items table."""
    ensure_items_table(study)


def ensure_items_table(study: Study, current: Ratings | None = None) -> Artifact:
    """Pass `current`, the result of `load_current_ratings`, to avoid loading it again."""

    def build_result() -> Result:
        ratings = current or load_current_ratings(study.manifest)
        other_items = (other.compact().items for other in iter_other_partitions(study.manifest))
        frame = ratings.catalogue.to_frame(reduce(Vocabulary.union, other_items, ratings.items))
        frame["attributes"] = [_dump_attributes(ratings.catalogue, id_) for id_ in frame["item_id"]]
        summary = {"items": len(frame), "genres": len(ratings.genre_items)}
        return Result({"items": frame}, summary=summary)

    source = study.manifest.artifacts[SOURCE]
    return study.ensure_artifact(
        study.build_cache_key(Slot(Step.ITEMS), "arrived", uses=[source]), build_result
    )


def _dump_attributes(catalogue: Catalogue, item: str) -> str:
    cells = {name: column[item] for name, column in catalogue.columns.items() if item in column}
    return to_json(cells, inf_nan_mode="null").decode()


ASSET = Asset(items, "input", (Step.ITEMS,), deps=("ratings",))
