"""The record of a data set's last blocked publish. It stays until a later one passes the gate."""

import json
from pathlib import Path
from shlex import quote
from typing import NamedTuple

from tastemap._utils.files import write_bytes
from tastemap.warehouse.home import Home, to_directory_name


class BlockedPublish(NamedTuple):
    dataset: str
    blocked_at: str
    """An ISO timestamp in UTC."""
    trigger: str
    failures: dict[str, list[str]]
    """The messages of each failed check, by the check's name."""

    def describe(self) -> str:
        return "\n".join(
            [
                f"A new version of {self.dataset!r} was blocked at {self.blocked_at}:",
                *(f"- {message}" for messages in self.failures.values() for message in messages),
                "The published version is unchanged. Correct the input and run again. "
                + format_accept_hint(self.dataset),
            ]
        )


def format_accept_hint(dataset: str) -> str:
    return (
        f"If the loss is intended, confirm it with `tastemap run --name {quote(dataset)} "
        "--accept-loss`, or with accept_loss in Python or Dagster."
    )


def read_blocked_publish(home: Home, dataset: str) -> BlockedPublish | None:
    try:
        return BlockedPublish(**json.loads(_get_path(home, dataset).read_bytes()))
    except FileNotFoundError, ValueError, TypeError:
        return None


def write_blocked_publish(home: Home, record: BlockedPublish) -> None:
    write_bytes(_get_path(home, record.dataset), json.dumps(record._asdict()).encode())


def delete_blocked_publish(home: Home, dataset: str) -> None:
    _get_path(home, dataset).unlink(missing_ok=True)


def _get_path(home: Home, dataset: str) -> Path:
    return home.store / to_directory_name(dataset) / "blocked.json"
