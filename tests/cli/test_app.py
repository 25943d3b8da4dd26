"""Argument parsing, which needs no results."""

import pytest

import tastemap


@pytest.mark.parametrize(
    ("command", "option"),
    [
        ("similar", "--item"),
        ("similar", "--user"),
        ("recommend", "--user"),
        ("recommend", "--history"),
    ],
)
def test_second_value_of_a_single_valued_option_is_rejected(shell, command, option):
    stderr = shell(command, option, "a", option, "b", status=2).stderr
    assert f"'{option}': it takes one value" in stderr


def test_help_and_the_package_have_the_same_description(shell):
    assert tastemap.__doc__ in " ".join(shell("--help").stdout.split())
