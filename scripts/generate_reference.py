"""Generate docs/api.md and docs/commands.md from the code. Run it with `make docs`."""

import inspect
import re
from annotationlib import Format
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import click
import docstring_parser

from tastemap.cli import main

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
NOTICE = "<!-- Generated from the code by `make docs`. Do not edit. -->"
HELP_WIDTH = 100

PUBLIC_MODULES = "tastemap", "tastemap.pipelines", "tastemap.manifold"
"""Every name in the `__all__` of these modules is public."""
PUBLIC_NAMES = {
    "tastemap.manifold.diagnostics": ["embedding_diagnostics", "graph_diagnostics", "procrustes"],
    "tastemap.manifold.shapes": ["swiss_roll"],
}
PUBLIC_CLASSES = (
    "tastemap.inference.model.Model",
    "tastemap.report.study_result.StudyResult",
    "tastemap.report.notebook.Chart",
)
"""Classes that public functions return. Every method without a leading underscore is public."""
PUBLIC_METHODS = {"Ratings": ["matrix", "to_frame"]}
"""The public methods of exported classes. Estimators follow scikit-learn's interface."""


@dataclass(frozen=True)
class Entry:
    """A public function, class or method."""

    name: str
    target: Any

    @property
    def docstring(self) -> docstring_parser.Docstring:
        text = inspect.getdoc(self.target) or ""
        return docstring_parser.parse(text, docstring_parser.DocstringStyle.GOOGLE)

    @property
    def signature(self) -> inspect.Signature:
        signature = inspect.signature(self.target, annotation_format=Format.STRING)
        parameters = [
            parameter.replace(annotation=parameter.empty)
            for parameter in signature.parameters.values()
            if parameter.name != "self"
        ]
        return signature.replace(parameters=parameters)


def list_public_api() -> Iterator[Entry]:
    for module_name in PUBLIC_MODULES:
        module = import_module(module_name)
        for name in module.__all__:
            target = getattr(module, name)
            if callable(target):
                yield Entry(f"{module_name}.{name}", target)
            for method in PUBLIC_METHODS.get(name, []):
                yield Entry(f"{name}.{method}", getattr(target, method))
        if module_name == "tastemap":
            yield from _list_returned_classes()
    for module_name, names in PUBLIC_NAMES.items():
        for name in names:
            yield Entry(f"{module_name}.{name}", getattr(import_module(module_name), name))


def _list_returned_classes() -> Iterator[Entry]:
    for path in PUBLIC_CLASSES:
        module_name, _, class_name = path.rpartition(".")
        cls = getattr(import_module(module_name), class_name)
        yield Entry(class_name, cls)
        for name, member in vars(cls).items():
            if inspect.isfunction(member) and not name.startswith("_"):
                yield Entry(f"{class_name}.{name}", member)


def render_api() -> str:
    introduction = (
        "The public functions, classes and methods. [A study from Python](python.md), "
        "[recommending](recommending.md) and\n[transformers](manifold.md) introduce them, and "
        "[your own methods](own-methods.md) covers the hooks of `Method`."
    )
    blocks = [block for entry in list_public_api() for block in _render_entry(entry)]
    return "\n\n".join([NOTICE, "# Python API", introduction, *blocks]) + "\n"


def _render_entry(entry: Entry) -> Iterator[str]:
    is_method = inspect.isfunction(entry.target) and "." in entry.target.__qualname__
    yield f"{'###' if is_method else '##'} `{entry.name}`"
    # Of the classes, users construct only the estimators.
    if inspect.isfunction(entry.target) or hasattr(entry.target, "get_params"):
        signature = entry.signature.replace(return_annotation=inspect.Signature.empty)
        yield f"```text\n{entry.name.rpartition('.')[2]}{signature.format(max_width=80)}\n```"
    docstring = entry.docstring
    yield from filter(None, [docstring.short_description, docstring.long_description])
    if docstring.params:
        yield "\n".join(
            f"- `{parameter.arg_name}`: {_join_lines(parameter.description)}"
            for parameter in docstring.params
        )
    if docstring.returns:
        prefix = f"{docstring.returns.type_name}: " if docstring.returns.type_name else ""
        yield f"**Returns:** {prefix}{_join_lines(docstring.returns.description)}"
    for error in docstring.raises:
        yield f"**Raises `{error.type_name}`:** {_join_lines(error.description)}"
    for example in docstring.examples:
        yield f"```pycon\n{example.description}\n```"


def _join_lines(text: str | None) -> str:
    return re.sub(r"\s*\n\s*", " ", text or "")


def render_commands() -> str:
    root = click.Context(main, info_name="tastemap", **main.context_settings)
    root.terminal_width = HELP_WIDTH
    blocks = [NOTICE, "# Commands", f"```text\n{main.get_help(root)}\n```"]
    for name in main.list_commands(root):
        command = main.get_command(root, name)
        context = click.Context(command, root, name)
        blocks += [f"## `tastemap {name}`", f"```text\n{command.get_help(context)}\n```"]
    return "\n\n".join(blocks) + "\n"


PAGES = {"api.md": render_api, "commands.md": render_commands}

if __name__ == "__main__":
    for filename, render_page in PAGES.items():
        (DOCS_DIRECTORY / filename).write_text(render_page(), "utf-8")
