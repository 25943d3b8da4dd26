"""The list of erased users. Writing to it commits an erasure; every input is filtered by it."""

import hmac
import json
import secrets
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

from tastemap._utils.files import write_bytes
from tastemap.errors import TastemapError
from tastemap.ratings.table import Ratings
from tastemap.warehouse.home import Home
from tastemap.warehouse.store.locks import get_publishing_lock


@dataclass(frozen=True)
class ErasedUsers:
    salt: str
    hashes: frozenset[str]
    """The salted hashes of the ids of one data set's erased users."""
    pending_ids: tuple[str, ...] = ()
    """The ids whose data may still be in the home. They are listed only until it is removed."""

    @classmethod
    def load(cls, home: Home, dataset: str) -> ErasedUsers:
        document = _read_document(home)
        hashes = frozenset(document["datasets"].get(dataset, ()))
        return cls(document["salt"], hashes, tuple(document["pending"].get(dataset, ())))

    def find_in(self, user_ids: Iterable[str]) -> list[str]:
        """Return those of `user_ids` that are erased."""
        if not self.hashes:
            return []
        return [user_id for user_id in user_ids if hash_id(self.salt, user_id) in self.hashes]

    def drop_from(self, ratings: Ratings) -> Ratings:
        return ratings.without_users(self.find_in(ratings.all_user_ids))


def hash_id(salt: str, user_id: str) -> str:
    return hmac.digest(salt.encode(), user_id.encode(errors="replace"), "sha256").hex()


def add_erased_users(home: Home, dataset: str, user_ids: Collection[str]) -> None:
    """List all `user_ids` as erased and pending, in one atomic write."""
    with get_publishing_lock(home):
        document = _read_document(home)
        hashes = [hash_id(document["salt"], user_id) for user_id in user_ids]
        for section, values in ("datasets", hashes), ("pending", user_ids):
            document[section][dataset] = sorted({*values, *document[section].get(dataset, ())})
        write_bytes(home.erased_users, json.dumps(document, indent=1).encode())


def clear_pending_users(home: Home, dataset: str) -> None:
    with get_publishing_lock(home):
        document = _read_document(home)
        if document["pending"].pop(dataset, None):
            write_bytes(home.erased_users, json.dumps(document, indent=1).encode())


def _read_document(home: Home) -> dict[str, Any]:
    try:
        return {"pending": {}} | dict(json.loads(home.erased_users.read_bytes()))
    except FileNotFoundError:
        return {"salt": secrets.token_hex(16), "datasets": {}, "pending": {}}
    except ValueError:
        raise TastemapError(
            f"{home.erased_users} is damaged. Restore it, or delete it and erase its users again."
        ) from None
