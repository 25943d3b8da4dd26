"""Database URLs. Their secrets are never displayed or stored, and reach only their own server."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlencode

from tastemap.errors import TastemapError

if TYPE_CHECKING:
    from sqlalchemy import URL

PASSWORD_VARIABLE = "TASTEMAP_DB_PASSWORD"
REDACTED = "REDACTED"
"""Replaces the value of a secret query parameter in a displayed or stored URL."""

_PASSWORD_PARAMETERS = "password", "passwd", "pwd"
_SECRET_NAME = (
    r"(pass(word|wd|phrase|code)?\d?|pwd|secret\w*|token|jwt|signature"
    r"|(api|access|account|private)_?key|credentials?(_base64|_info)?)"
)
_SECRET_ASSIGNMENT = re.compile(rf"{_SECRET_NAME}\s*=", re.IGNORECASE)
# Also matches malformed URLs and libpq connection strings, so that no error echoes them as paths.
_URL_LIKE = re.compile(
    rf".*://|[^/\\]{{2,}}(//[^/]*)?:.*@|(.*[\s;?&])?{_SECRET_NAME}\s*=", re.IGNORECASE | re.DOTALL
)
_REMOTE_FILE = re.compile(r"(https?|s?ftps?|s3a?|gc?s|az|abfss?|hdfs|hf|file)://", re.IGNORECASE)

_credentials: ContextVar[Mapping[str, str]] = ContextVar("credentials")


def is_url(source: object) -> bool:
    """Return whether `source` is a URL or a connection string, valid or not, instead of a path."""
    if not isinstance(source, str) or not _URL_LIKE.match(source):
        return False
    return "://" in source or not os.path.exists(source)  # noqa: PTH110 - never raises


def parse_url(url: str) -> URL:
    """Parse a database URL. An error never quotes it, since any part could be a secret."""
    import sqlalchemy as sa

    if scheme := _REMOTE_FILE.match(url):
        raise TastemapError(
            f"A {scheme[0]} address cannot be read. Download the file, and give its path."
        )
    # SQLAlchemy ends the password at the first "@", even at one in the query string.
    base, *parameters = re.split(r"\?(?=[\w.-]+=)", url, maxsplit=1)
    base = re.sub(r"@(?=[^/@]*@)", "%40", base)
    query = "".join(f"?{text}" for text in parameters)
    with suppress(sa.exc.ArgumentError, ValueError):
        parsed = sa.make_url(base + query.replace("@", "%40"))
        location = f"{parsed.host}/{parsed.database}"
        is_file = parsed.get_backend_name() == "sqlite" and not parsed.host
        may_hold_secret = re.search(r"[@;=\0-\x1f]", location) or re.search("@[^&]*/", query)
        if is_file or not may_hold_secret:
            return parsed
    raise TastemapError(
        "The database URL is not valid. It is not shown, in case it contains a password. Write "
        "it as dialect://user:password@host:port/database?name=value, and percent-encode special "
        "characters: @ as %40, / as %2F, ? as %3F."
    )


def find_secrets(url: URL) -> dict[str, str]:
    """Return the URL's secrets by the name of the environment variable that can replace each."""
    secrets = {
        _get_variable_name(name): values[-1]
        for name, values in url.normalized_query.items()
        if _is_secret(name, values) and values != (REDACTED,)
    }
    return secrets | ({PASSWORD_VARIABLE: str(url.password)} if url.password else {})


def redact_url(url: str) -> str:
    """Return the URL without its secrets, for display and storage."""
    parsed = parse_url(url)
    if not find_secrets(parsed):
        return url
    query = {
        name: (REDACTED,) if _is_secret(name, values) else values
        for name, values in parsed.normalized_query.items()
        if name.lower() not in _PASSWORD_PARAMETERS
    }
    base = parsed.create(
        parsed.drivername, parsed.username, None, parsed.host, parsed.port, parsed.database
    )
    return f"{base}?{urlencode(query, doseq=True, safe='/:,')}".removesuffix("?")


def format_location(location: object) -> str:
    """Return a path or a redacted URL, for messages."""
    return redact_url(str(location)) if is_url(location) else str(location)


def reject_secrets(setting: str, value: object) -> None:
    """Raise `TastemapError` if the value of a setting that gets stored is a URL with a secret."""
    if is_url(value) and (variables := find_secrets(parse_url(str(value)))):
        raise TastemapError(
            f"{setting} contains a password or another secret. Move it to the environment "
            f"variable {' and '.join(variables)}, and write the URL as {redact_url(str(value))}"
        )


@contextmanager
def use_credentials(locations: Iterable[object]) -> Iterator[None]:
    """Within the block, the redacted form of each URL in `locations` connects with its secrets."""
    urls = [str(location) for location in locations if is_url(location)]
    token = _credentials.set({redact_url(url): url for url in urls if redact_url(url) != url})
    try:
        yield
    finally:
        _credentials.reset(token)


def resolve_credentials(url: str, password_variable: str = PASSWORD_VARIABLE) -> URL:
    """Return the URL to connect to, with secrets from `use_credentials` or the environment."""
    parsed = parse_url(_credentials.get({}).get(url, url))
    password = find_secrets(parsed).get(PASSWORD_VARIABLE) or os.environ.get(password_variable)
    query = {
        name: _read_secret(name) if value == REDACTED else value
        for name, value in parsed.query.items()
        if name.lower() not in _PASSWORD_PARAMETERS
    }
    return parsed.set(password=password or None, query=query)


def get_sqlite_path(url: str) -> str | None:
    """Return the file that a SQLite URL names, or None for any other location."""
    return parse_url(url).database if re.match(r"sqlite(\+\w+)?:///", url) else None


def resolve_sqlite_path(url: str, directory: Path) -> str:
    """Return the URL with a relative SQLite path resolved against `directory`."""
    path = get_sqlite_path(url)
    return f"sqlite:///{directory / os.path.expanduser(path)}" if path else url  # noqa: PTH111


def _is_secret(name: str, values: Iterable[str]) -> bool:
    """A value such as that of `odbc_connect` is itself a list of assignments."""
    return any(_SECRET_ASSIGNMENT.search(f"{name}={value}") for value in values)


def _get_variable_name(parameter: str) -> str:
    if parameter.lower() in _PASSWORD_PARAMETERS:
        return PASSWORD_VARIABLE
    return "TASTEMAP_DB_" + re.sub(r"\W", "_", parameter).upper()


def _read_secret(parameter: str) -> str:
    variable = _get_variable_name(parameter)
    if variable not in os.environ:
        raise TastemapError(f"Set {variable} to the value of the URL parameter {parameter}.")
    return os.environ[variable]
