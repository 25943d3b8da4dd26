"""The public API's docstrings, and the reference pages that are generated from the code."""

import doctest
import inspect

import pytest

import tastemap
from generate_reference import DOCS_DIRECTORY, PAGES, list_public_api

ENTRIES = list(list_public_api())
FUNCTIONS = [entry for entry in ENTRIES if inspect.isfunction(entry.target)]
WITH_EXAMPLES = [entry for entry in ENTRIES if entry.docstring.examples]


def get_name(entry):
    return entry.name


@pytest.mark.parametrize("filename", PAGES)
def test_reference_page_is_up_to_date(filename):
    actual = (DOCS_DIRECTORY / filename).read_text("utf-8")
    assert actual == PAGES[filename](), "Run `make docs`."


def test_dir_lists_the_public_api():
    assert dir(tastemap) == sorted(tastemap.__all__)


@pytest.mark.parametrize("entry", FUNCTIONS, ids=get_name)
def test_function_documents_its_parameters_return_value_and_an_example(entry):
    docstring = entry.docstring
    documented = [
        name.strip(" *") for parameter in docstring.params for name in parameter.arg_name.split(",")
    ]
    assert sorted(documented) == sorted(entry.signature.parameters)
    assert docstring.returns or entry.signature.return_annotation == "None"
    assert docstring.examples


@pytest.fixture(scope="module")
def example_directory(tmp_path_factory):
    """Shared, so that the examples that need a study reuse the first one's results."""
    return tmp_path_factory.mktemp("examples")


@pytest.mark.slow
@pytest.mark.usefixtures("no_report", "reset_plugins")
@pytest.mark.parametrize("entry", WITH_EXAMPLES, ids=get_name)
def test_example_runs(entry, example_directory, monkeypatch):
    monkeypatch.chdir(example_directory)
    monkeypatch.delenv("TASTEMAP_HOME", raising=False)
    text = inspect.getdoc(entry.target)
    example = doctest.DocTestParser().get_doctest(
        text, {"__name__": "example"}, entry.name, None, 0
    )
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    failed, attempted = runner.run(example)
    assert attempted
    assert not failed
