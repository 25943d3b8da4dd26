import pytest

from tastemap._utils.option_names import use_option_style


@pytest.fixture(autouse=True)
def use_flag_style(request):
    """Messages name options as flags, except in the tests of the sources, which choose a style."""
    is_source_test = request.path.parent.name == "sources"
    with use_option_style("argument" if is_source_test else "flag"):
        yield
