"""Parsing of database URLs, and redaction of their secrets."""

import traceback

import pytest

from tastemap import TastemapError, read_ratings
from tastemap.ratings.io.sources.locations import derive_dataset_name
from tastemap.ratings.io.sources.urls import (
    PASSWORD_VARIABLE,
    is_url,
    redact_url,
    resolve_credentials,
    use_credentials,
)

BASE = "postgresql://me@db:5432/shop"
MALFORMED_URLS = [
    "postgresql://ann:SECRET/shop",
    "postgresql://ann:SECRET@db:port/shop",
    "postgresql://ann:a@SECRET/b@db/shop",
    "postgresql://ann:1/SECRET?a=b@db/shop",
    "postgresql://db/shop;password=SECRET",
    "postgresql://db/shop&password=SECRET",
    "postgresql:/ann:SECRET@db/shop",
    "postgresql//ann:SECRET@db/shop",
    " postgresql://ann:SECRET@db/shop",
    "jdbc:postgresql://db/shop?password=SECRET",
    "ann:SECRET@db/shop",
    "host=db dbname=shop password=SECRET",
    "https://ann:SECRET@db/shop.csv?sig=SECRET",
]


@pytest.fixture(autouse=True)
def unset_password_variable(monkeypatch):
    monkeypatch.delenv(PASSWORD_VARIABLE, raising=False)


@pytest.mark.parametrize(
    ("url", "redacted", "password"),
    [
        ("postgresql://me:p%40w@db:5432/shop", BASE, "p@w"),
        ("postgresql://me:p@w@db:5432/shop", BASE, "p@w"),
        ("postgresql://me:p/:?w@db:5432/shop", BASE, "p/:?w"),
        ("postgresql://me@corp:pw@db:5432/shop", BASE.replace("me", "me%40corp"), "pw"),
        (f"{BASE}?password=pw", BASE, "pw"),
        (f"{BASE}?host=/run/db&PassWd=p@w", f"{BASE}?host=/run/db", "p@w"),
        (f"{BASE}?sslpassword=key&pwd=pw", f"{BASE}?sslpassword=REDACTED", "pw"),
        (f"{BASE}?access_token=t", f"{BASE}?access_token=REDACTED", None),
        (f"{BASE}?odbc_connect=DSN%3Dd%3BPWD%3Dpw", f"{BASE}?odbc_connect=REDACTED", None),
        (f"{BASE}?passfile=/p&sslkey=/k", f"{BASE}?passfile=/p&sslkey=/k", None),
        (BASE, BASE, None),
    ],
)
def test_secrets_are_redacted(url, redacted, password):
    assert redact_url(url) == redacted
    assert redact_url(redacted) == redacted
    assert resolve_credentials(url).password == password
    assert derive_dataset_name(url) == "shop"


@pytest.mark.parametrize("base", [BASE, "postgresql://db:5432/shop", "postgresql://db:5432"])
def test_at_sign_in_a_parameter_does_not_change_the_host(base):
    url = resolve_credentials(f"{base}?application_name=a@b")
    assert (url.host, url.password, url.query) == ("db", None, {"application_name": "a@b"})


@pytest.mark.parametrize("url", MALFORMED_URLS)
def test_malformed_url_is_not_echoed(url):
    with pytest.raises(TastemapError, match=r"not valid|Download") as error:
        read_ratings(url)
    assert "SECRET" not in "".join(traceback.format_exception(error.value))
    assert error.value.__context__ is None


@pytest.mark.parametrize("command", [["inspect"], ["run"], ["run", "demo", "--items"]])
def test_commands_do_not_echo_a_malformed_url(shell, command):
    message = shell.run_expecting_error(*command, MALFORMED_URLS[1])
    assert "not valid" in message
    assert "SECRET" not in message


@pytest.mark.parametrize("path", ["ann@corp.csv", r"C:\a@b\x.csv", "a/10:30@b.csv", "a/token=1/*"])
def test_path_is_not_a_url(path):
    assert not is_url(path)


def test_credentials_apply_to_their_own_url_within_the_block():
    with use_credentials(["postgresql://me:pw@db:5432/shop", "ratings.csv", None]):
        assert resolve_credentials(BASE).password == "pw"
        assert resolve_credentials(BASE.replace("db", "other")).password is None
    assert resolve_credentials(BASE).password is None


def test_redacted_parameter_is_read_from_the_environment(monkeypatch):
    url = f"{BASE}?access_token=REDACTED"
    with pytest.raises(TastemapError, match="Set TASTEMAP_DB_ACCESS_TOKEN"):
        resolve_credentials(url)
    monkeypatch.setenv("TASTEMAP_DB_ACCESS_TOKEN", "token")
    assert resolve_credentials(url).query == {"access_token": "token"}
    assert not resolve_credentials(BASE).query
