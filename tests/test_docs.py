"""The examples in the README and the docs.

`python`, `sql` and `console` blocks are run, the last two on a study of the demo. `toml` blocks are
loaded as settings. `sh` blocks need the reader's own files or a server, so they are only parsed.
"""

import re
import shlex
from pathlib import Path

import click
import pytest

from tastemap.cli import main
from tastemap.methods.registry import METHODS
from tastemap.warehouse.config.settings import HomeSettings
from tastemap.warehouse.home import Home
from tastemap.warehouse.schema import load_relations

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def extract_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page].read_text("utf-8"), re.M | re.S)


def parametrize_pages(language, exclude=""):
    return pytest.mark.parametrize(
        "page", [page for page in PAGES if extract_blocks(page, language) and page != exclude]
    )


def extract_commands(page, language, prompt=""):
    lines = "".join(extract_blocks(page, language)).replace("\\\n", "").splitlines()
    command_lines = [line for line in lines if line.startswith(f"{prompt}tastemap ")]
    return [shlex.split(line.removeprefix(prompt), comments=True)[1:] for line in command_lines]


@pytest.fixture(scope="module")
def demo(create_shell):
    shell = create_shell()
    shell("run", "--folds", 2, "--genres", "Comedy,Drama")
    shell("arrive", "--waves", 2)
    shell("align", "demo")
    return shell


@pytest.mark.slow
@parametrize_pages(
    "python", exclude="own-methods.md"
)  # test_install.py runs that page on the wheel
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(extract_blocks(page, "python")), {"__name__": "example"})


@pytest.mark.slow
@parametrize_pages("sql")
def test_queries_return_rows(page, demo):
    for query in extract_blocks(page, "sql"):
        assert demo.sql(query), query


@pytest.mark.slow
@parametrize_pages("console")
def test_commands_run(page, demo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for arguments in extract_commands(page, "console", "$ "):
        assert demo(*arguments).output


@parametrize_pages("sh")
def test_other_commands_parse(page):
    for name, *arguments in extract_commands(page, "sh"):
        assert main.get_command(click.Context(main), name).make_context(name, arguments)


@parametrize_pages("toml")
def test_settings_load(page, tmp_path):
    for text in extract_blocks(page, "toml"):
        (tmp_path / "tastemap.toml").write_text(text)
        settings = HomeSettings.from_home(Home(tmp_path))
        assert all(settings.get_dataset(name) for name in settings.names)


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", PAGES[page].read_text("utf-8"), flags=re.S)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        file = PAGES[page].parent / target if target else PAGES[page]
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text("utf-8").lower(), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings
            ]


def test_every_method_and_table_is_listed():
    for page, names in (("methods.md", METHODS), ("tables.md", load_relations())):
        assert [name for name in names if f"`{name}`" not in PAGES[page].read_text("utf-8")] == []
