import shlex

import pytest

from tastemap._utils.option_names import format_option, use_option_style


@pytest.mark.parametrize(
    ("style", "expected"),
    [
        ("flag", "--user-column 'Customer ID'"),
        ("argument", "user_column='Customer ID'"),
        ("setting", 'the setting user_column = "Customer ID"'),
    ],
)
def test_option_is_spelled_in_the_active_style(style, expected):
    with use_option_style(style):
        assert format_option("user_column", "Customer ID") == expected
    assert format_option("user_column") == "user_column="


@pytest.mark.parametrize("value", ["it's", "$(id)", "'a' \"b\"", "it's `id`"])
def test_flag_value_survives_the_shell(value):
    with use_option_style("flag"):
        assert shlex.split(format_option("query", value)) == ["--query", value]
