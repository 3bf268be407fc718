"""The folder of one release: its app, the database that it wrote, a backup of that, and the answers that it gave.

`documents/` has a file for each collection, with a document on each line as canonical extended JSON. So that they can
be read, bytes are written as `{"$lines": [...]}`, which holds the lines of their UTF-8.
"""

import importlib
import json
from dataclasses import dataclass
from datetime import UTC
from pathlib import Path

from bson import json_util

RELEASES = Path(__file__).parent / "releases"
_CANONICAL = json_util.CANONICAL_JSON_OPTIONS.with_options(tz_aware=True, tzinfo=UTC)


def _to_line(document):
    shown = {
        name: {"$lines": value.decode().split("\n")} if isinstance(value, bytes) else value
        for name, value in document.items()
    }
    return json_util.dumps(shown, json_options=_CANONICAL, ensure_ascii=False)


def _from_line(line):
    return {
        name: "\n".join(value["$lines"]).encode() if isinstance(value, dict) and "$lines" in value else value
        for name, value in json_util.loads(line, json_options=_CANONICAL).items()
    }


def _write(path, documents):
    path.write_text("".join(f"{_to_line(document)}\n" for document in documents), encoding="utf-8")


def _read(path):
    return [*map(_from_line, path.read_bytes().splitlines())]


def documents_in(database):
    """Every document of a PyMongo database, by collection."""
    return {name: list(database[name].find(sort=[("_id", 1)])) for name in sorted(database.list_collection_names())}


@dataclass(frozen=True)
class Release:
    folder: Path

    @classmethod
    def all(cls):
        """Oldest first."""
        folders = [path.parent for path in RELEASES.glob("v*/app.py")]
        return [cls(each) for each in sorted(folders, key=lambda it: [*map(int, it.name[1:].split("_"))])]

    def __str__(self):
        return self.folder.name

    @property
    def module(self):
        return importlib.import_module(f"tests.promises.releases.{self}.app")

    @property
    def backup(self):
        return self.folder / "backup.gz"

    @property
    def ids(self):
        """The ids that the story gave names to."""
        return json.loads((self.folder / "ids.json").read_bytes())

    @property
    def answers(self):
        """Each has the name of one of the `queries`, a `tenant`, `variables` and the `results`."""
        return [*map(json.loads, (self.folder / "answers.jsonl").read_bytes().splitlines())]

    @property
    def queries(self):
        """One GraphQL document, whose operations the answers name."""
        return (self.folder / "queries.graphql").read_text()

    @property
    def documents(self):
        return {path.stem: _read(path) for path in sorted(self.folder.glob("documents/*.jsonl"))}

    def save(self, database, ids, answers):
        (self.folder / "documents").mkdir()
        indexes = []
        for name, documents in documents_in(database).items():
            _write(self.folder / "documents" / f"{name}.jsonl", documents)
            indexes += [{"collection": name, **index} for index in database[name].list_indexes()]
        _write(self.folder / "indexes.jsonl", indexes)
        (self.folder / "ids.json").write_text(json.dumps(ids, indent=2) + "\n")
        (self.folder / "answers.jsonl").write_text("".join(f"{json.dumps(each)}\n" for each in answers))

    def create_indexes(self, database):
        by_collection = {}
        for index in _read(self.folder / "indexes.jsonl"):
            by_collection.setdefault(index.pop("collection"), []).append(index)
        for name, indexes in by_collection.items():
            database.command("createIndexes", name, indexes=indexes)

    def load(self, database):
        """Put this release's documents in the place of those that a database has, with no help from Wakeline."""
        for name in database.list_collection_names():
            database[name].delete_many({})
        for name, documents in self.documents.items():
            database[name].insert_many(documents)
