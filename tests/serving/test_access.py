"""Which Host headers and tokens a policy accepts."""

import pytest

from tastemap.serving.access import AccessPolicy


@pytest.mark.parametrize(
    ("host", "header", "expected"),
    [
        ("127.0.0.1", "LOCALHOST:8000", True),
        ("127.0.0.1", "[::1]:8000", True),
        ("127.0.0.1", "192.0.2.1", False),
        ("127.0.0.1", "", False),
        ("0.0.0.0", "192.0.2.1:8000", True),
        ("0.0.0.0", "recs.example", True),
        ("0.0.0.0", "other.example", False),
    ],
)
def test_host_header_is_checked(host, header, expected):
    assert AccessPolicy(host, "secret", ("recs.example",)).is_allowed_host(header) == expected


@pytest.mark.parametrize(
    ("header", "expected"), [(b"bearer secret", True), (b"Bearer wrong", False), (b"secret", False)]
)
def test_bearer_token_is_checked(header, expected):
    assert AccessPolicy(token="secret").is_authorized(header) == expected
