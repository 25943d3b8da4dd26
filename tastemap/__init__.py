"""Find the method that recommends best for your ratings, clicks or purchases, and serve it."""

from typing import TYPE_CHECKING

from tastemap._utils.lazy import lazy_exports
from tastemap.errors import TastemapError
from tastemap.version import __version__

if TYPE_CHECKING:
    from tastemap.inference.fitting import fit
    from tastemap.inference.model import load
    from tastemap.methods.checks import check_method
    from tastemap.pipelines.studying import study
    from tastemap.plugins.transformers import from_transformer
    from tastemap.ratings.io.reading import read_ratings
    from tastemap.ratings.table import Ratings
    from tastemap.report.notebook import plot_map
    from tastemap.warehouse.serving import open_model

__all__ = [
    "Ratings",
    "TastemapError",
    "__version__",
    "check_method",
    "fit",
    "from_transformer",
    "load",
    "open_model",
    "plot_map",
    "read_ratings",
    "study",
]
__getattr__ = lazy_exports(
    __name__,
    check_method="methods.checks",
    fit="inference.fitting",
    from_transformer="plugins.transformers",
    load="inference.model",
    open_model="warehouse.serving",
    plot_map="report.notebook",
    read_ratings="ratings.io.reading",
    Ratings="ratings.table",
    study="pipelines.studying",
)


def __dir__() -> list[str]:
    return list(__all__)
