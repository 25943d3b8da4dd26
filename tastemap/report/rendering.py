"""Rendering of Vega-Lite specs to images, and the script that renders them in a browser."""

from contextlib import suppress
from functools import cache
from importlib.metadata import version

import vl_convert

from tastemap._utils.files import get_cache_directory, write_bytes
from tastemap._utils.memory import get_free_address_space
from tastemap.errors import TastemapError
from tastemap.report.style import Spec

MIN_ADDRESS_SPACE_BYTES = 128e9
"""V8 reserves tens of gigabytes of address space, and aborts the process if that fails."""


def render_image(spec: Spec, image_format: str, scale: float = 1) -> bytes:
    """Render SVG or PNG. The first call starts a JavaScript engine, which takes half a second."""
    if get_free_address_space() < MIN_ADDRESS_SPACE_BYTES:
        raise TastemapError("Charts cannot be drawn under a limit on address space (ulimit -v).")
    if image_format == "svg":
        return vl_convert.vegalite_to_svg(spec, allowed_base_urls=[]).encode()
    return vl_convert.vegalite_to_png(spec, scale=scale, allowed_base_urls=[])


def render_preview(spec: Spec) -> bytes:
    """Render a PNG for Dagster's UI, or return empty bytes if rendering is impossible."""
    with suppress(TastemapError):
        return render_image(spec, "png")
    return b""


@cache
def load_vega_bundle() -> str:
    """Bundle Vega, Vega-Lite and Vega-Embed. That is slow, so the result is cached on disk."""
    cache_path = get_cache_directory() / f"vega-{version('vl-convert-python')}.js"
    with suppress(OSError):
        return cache_path.read_text("utf-8")
    bundle = vl_convert.javascript_bundle("window.vegaEmbed = vegaEmbed;")
    with suppress(OSError):
        cache_path.parent.mkdir(parents=True, exist_ok=True)
        write_bytes(cache_path, bundle.encode())
    return bundle
