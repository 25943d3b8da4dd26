"""The outcome of processing one inbox file."""

import json
import re
from collections.abc import Collection
from typing import Literal, NamedTuple

from tastemap._utils.formatting import format_count
from tastemap.warehouse.erasure.redaction import compile_id_pattern

VALUE_PATTERN = re.compile(
    r"""(?<!\w)(?!'not rated')(['"])(?:\\.|(?!\1).)*\1"""  # quoted text
    r"|(?<=\W\()(?:[^()]|\([^()]*\))*(?=\))"  # a sample row in parentheses
    r"|(?<![\w,.-])(?<!line )(?<!row )-?\w*\d(?:[\w,.+-]*\w)?"  # a number, unless it is a line's
)


class FileRecord(NamedTuple):
    """A row of the table `inbox`, whose schema documents the fields."""

    number: int
    file: str
    taken_at: str
    mark: str
    """`InboxFile.signature`. It identifies a committed file that a killed run did not move."""
    status: Literal["added", "duplicate", "rejected", "withdrawn"] = "rejected"
    reason: str | None = None
    ratings: int | None = None
    added: int | None = None
    changed: int | None = None
    new_users: int | None = None
    new_items: int | None = None
    sha256: str | None = None
    moved_to: str = ""
    reading: str | None = None
    batch: int | None = None
    """For recorded events, which have no file: the last of the event store's batches in them."""

    @property
    def row_noun(self) -> str:
        return "event" if json.loads(self.reading or "{}").get("feedback") == "clicks" else "rating"

    def describe(self) -> str:
        if self.status != "added" and self.batch:
            return f"Skipped {self.file}. {self.reason}"
        if self.status != "added":
            return f"Set {self.file} aside as {self.moved_to}. {self.reason}"
        row_count = self.ratings or 0
        changed_count = self.changed or 0
        used_count = row_count if self.added is None else self.added + changed_count
        message = (
            f"Added {self.file}: {format_count(used_count, self.row_noun)}, "
            f"{format_count(self.new_users or 0, 'new user')}, "
            f"{format_count(self.new_items or 0, 'new item')}."
        )
        if changed_count:
            message += f" {changed_count:,} of these ratings replaced earlier ones."
        if row_count > used_count:
            message += f" Another {row_count - used_count:,} changed nothing."
        return message

    def mask_values(self) -> FileRecord:
        """Return a copy whose reason quotes no value from the file, such as an id or a rating."""
        parts = (self.reason or "").split(self.file)
        return self._replace(reason=self.file.join(VALUE_PATTERN.sub("…", part) for part in parts))

    def redact_users(self, user_ids: Collection[str]) -> FileRecord:
        """Return a copy without `user_ids` in the file names, the reason or the reading."""
        if not user_ids:
            return self
        pattern = compile_id_pattern(user_ids)
        directory, _, name = self.moved_to.rpartition("/")
        return self._replace(
            file=pattern.sub("erased", self.file),
            moved_to=name and f"{directory}/{pattern.sub('erased', name)}",
            reason=self.reason and pattern.sub("erased", self.reason),
            reading=None if pattern.search(self.reading or "") else self.reading,
        )
