"""The warehouse's tables and views, read from the .sql files with the comments written there."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

STATEMENT = re.compile(r"((?:^-- .*\n)+)(CREATE (TABLE|VIEW) (\w+)(?:.*\n)*?.*;)$", re.MULTILINE)
TABLE_COLUMN = re.compile(r"^    (\w+) [A-Z].*?(?: -- (.*))?$", re.MULTILINE)
VIEW_COLUMN = re.compile(r"^    .*?(\w+),? -- (.*)$", re.MULTILINE)

SHARED_COLUMNS = {
    "dataset": "The data set's name.",
    "genre": "The genre; (all) is the whole matrix, (combined) the genres' joint prediction.",
    "method": "The method's name.",
    "model_version": "The number of the published version, counted from 1 in each data set.",
    "user_id": "The user's id, as written in the source.",
    "item_id": "The item's id, as written in the source.",
    "metric": "What was measured.",
    "value": "The measurement.",
}


@dataclass(frozen=True)
class Relation:
    kind: str
    """TABLE or VIEW."""
    name: str
    statement: str
    comment: str
    columns: dict[str, str]
    """Comments by column. A view lists only those that it comments on itself."""


@cache
def load_relations() -> dict[str, Relation]:
    """Return the tables and then the views by name, in an order in which they can be created."""
    definitions = []
    for file in sorted(Path(__file__).with_name("sql").glob("*.sql")):
        for comment, statement, kind, name in STATEMENT.findall(file.read_text("utf-8")):
            pairs = (TABLE_COLUMN if kind == "TABLE" else VIEW_COLUMN).findall(statement)
            columns = {column: text or SHARED_COLUMNS[column] for column, text in pairs}
            comment = " ".join(line[3:] for line in comment.splitlines())
            definitions.append(Relation(kind, name, statement, comment, columns))
    definitions.sort(key=lambda relation: relation.kind)
    return {relation.name: relation for relation in definitions}
