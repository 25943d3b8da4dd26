"""The report's charts, as objects that a notebook displays."""

import os
from dataclasses import dataclass
from pathlib import Path

from tastemap._utils.files import write_bytes
from tastemap.errors import TastemapError
from tastemap.inference.model import Model
from tastemap.report import charts, rendering
from tastemap.report.item_map import MIN_USERS, build_item_map
from tastemap.report.style import Spec

PNG_SCALE = 2
PNG_WIDTH_BYTES = slice(16, 20)
"""The position of the width in a PNG file's IHDR chunk."""


@dataclass(frozen=True, eq=False, repr=False)
class Chart:
    """One of the report's charts. A notebook displays it as an image, without a network.

    Attributes:
        spec: The Vega-Lite specification, with its data.
    """

    spec: Spec

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the chart to an image file.

        Args:
            path: A name that ends in `.svg` or `.png`. An existing file is replaced.

        Raises:
            TastemapError: If `path` has another extension, or cannot be written.

        Examples:
            >>> import tastemap
            >>> tastemap.plot_map(tastemap.fit("item_knn", "demo:2000")).save("map.svg")
        """
        path = Path(path).expanduser()
        image_format = path.suffix.lower().removeprefix(".")
        if image_format not in ("svg", "png"):
            raise TastemapError(f"path must end in .svg or .png; got {path.name!r}.")
        try:
            write_bytes(path, rendering.render_image(self.spec, image_format, PNG_SCALE))
        except OSError as error:
            raise TastemapError(f"Cannot write {path}: {error.strerror}.") from None

    def __repr__(self) -> str:
        return f"<chart: {self.spec['title']['text']}>"

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        image = rendering.render_image(self.spec, "png", PNG_SCALE)
        return image, {"width": int.from_bytes(image[PNG_WIDTH_BYTES]) // PNG_SCALE}


def plot_map(model: Model) -> Chart:
    """Plot the report's map, on which the items that a model finds similar lie together.

    Args:
        model: A `Model`, as `fit`, `load` and `open_model` return.

    Returns:
        A `Chart` of at most 1,500 items, those with the most users.

    Raises:
        TastemapError: If `model` is not a `Model`, or fewer than 3 items have 5 users each.

    Examples:
        >>> import tastemap
        >>> tastemap.plot_map(tastemap.fit("item_knn", "demo:2000"))
        <chart: Items, as item_knn relates them>
    """
    if not isinstance(model, Model):
        raise TastemapError(f"model must be a Model; got {type(model).__name__}.")
    item_map = build_item_map(model)
    if item_map is None:
        raise TastemapError(f"A map needs at least 3 items with {MIN_USERS} users each.")
    title = {"text": f"Items, as {model.name} relates them"}
    return Chart(charts.plot_item_map(item_map) | {"title": title})
