"""The folder of one release: its app, the database that it wrote, a backup of that, and the answers that it gave.

`documents/` has a file for each collection, with a document on each line as canonical extended JSON. So that they can
be read, bytes that are UTF-8 are written as `{"$lines": [...]}`. The documents and answers are gzipped, except in the
first release. `secret_key.txt` has the key of a database that is encrypted.
"""

import gzip
import importlib
import json
import shutil
from dataclasses import dataclass
from datetime import UTC
from functools import reduce
from operator import getitem
from pathlib import Path

from bson import json_util

from wakeline.records.threads import Append
from wakeline.storage.cipher import ENCRYPTED_FIELDS, DataKeys, is_encrypted, place_of
from wakeline.storage.documents import COLLECTIONS, from_document, split_document_id
from wakeline.threads.log.compression import plain

RELEASES = Path(__file__).parent / "releases"
_CANONICAL = json_util.CANONICAL_JSON_OPTIONS.with_options(tz_aware=True, tzinfo=UTC)


def _readable(value):
    try:
        return {"$lines": value.decode().split("\n")} if isinstance(value, bytes) else value
    except UnicodeDecodeError:
        return value


def _to_line(document):
    shown = {name: _readable(value) for name, value in document.items()}
    return json_util.dumps(shown, json_options=_CANONICAL, ensure_ascii=False)


def _from_line(line):
    return {
        name: "\n".join(value["$lines"]).encode() if isinstance(value, dict) and "$lines" in value else value
        for name, value in json_util.loads(line, json_options=_CANONICAL).items()
    }


def _write(path, lines):
    data = "".join(f"{line}\n" for line in lines).encode()
    path.write_bytes(gzip.compress(data, mtime=0) if path.suffix == ".gz" else data)


def _lines(path):
    data = path.read_bytes()
    return (gzip.decompress(data) if path.suffix == ".gz" else data).splitlines()


def _read(path):
    return [*map(_from_line, _lines(path))]


def documents_in(database):
    """Every document of a PyMongo database, by collection."""
    return {name: list(database[name].find(sort=[("_id", 1)])) for name in sorted(database.list_collection_names())}


def put(database, documents):
    """Put documents in the place of those that a database has, with no help from Wakeline."""
    for name in database.list_collection_names():
        database[name].delete_many({})
    for name, of_collection in documents.items():
        if of_collection:
            database[name].insert_many(of_collection)


def decrypted(documents, secret_key):
    """Change the bytes in a database's documents to what they are before encryption, and return the documents."""
    locked = next((each["locked"] for each in documents["meta"] if each["_id"] == "keys"), None)
    keys = locked and DataKeys.unlocked(locked, secret_key)
    for kind, names in ENCRYPTED_FIELDS.items():
        for document in documents[COLLECTIONS[kind]]:
            for name in names:
                if is_encrypted(document.get(name, b"")):
                    place = place_of(kind, *split_document_id(document["_id"]), name)
                    document[name] = keys.decrypt(document[name], place)
    return documents


def lines_of(appends):
    """Each record in some decrypted appends, as its name and its JSON. A word stands for a value that is quoted."""
    for append in appends:
        for line in plain(from_document(Append, dict(append))).records.splitlines():
            name, _, rest = line.partition(b" ")
            text, _, quotes = rest.partition(b"\t")
            values = json.loads(text)
            for (*path, last), *_ in json.loads(quotes or "[]"):
                reduce(getitem, path, values)[last] = "quoted"
            yield name.decode(), values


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
    def secret_key(self):
        """The key of the database. One that was stored unencrypted takes any."""
        path = self.folder / "secret_key.txt"
        return path.read_text().strip() if path.exists() else "the key for a release that had none"

    @property
    def ids(self):
        """The ids that the story gave names to."""
        return json.loads((self.folder / "ids.json").read_bytes())

    @property
    def answers(self):
        """Each has the name of one of the `queries`, a `tenant`, `variables` and the `results`."""
        (path,) = self.folder.glob("answers.jsonl*")
        return [*map(json.loads, _lines(path))]

    @property
    def queries(self):
        """One GraphQL document, whose operations the answers name."""
        return (self.folder / "queries.graphql").read_text()

    @property
    def documents(self):
        return {path.name.partition(".")[0]: _read(path) for path in sorted(self.folder.glob("documents/*.jsonl*"))}

    @property
    def decrypted_documents(self):
        return decrypted(self.documents, self.secret_key)

    def save(self, database, ids, answers):
        shutil.rmtree(self.folder / "documents", ignore_errors=True)
        (self.folder / "documents").mkdir()
        indexes = []
        for name, documents in documents_in(database).items():
            _write(self.folder / "documents" / f"{name}.jsonl.gz", map(_to_line, documents))
            indexes += [{"collection": name, **index} for index in database[name].list_indexes()]
        _write(self.folder / "indexes.jsonl", map(_to_line, indexes))
        (self.folder / "ids.json").write_text(json.dumps(ids, indent=2) + "\n")
        _write(self.folder / "answers.jsonl.gz", map(json.dumps, answers))

    def create_indexes(self, database):
        by_collection = {}
        for index in _read(self.folder / "indexes.jsonl"):
            by_collection.setdefault(index.pop("collection"), []).append(index)
        for name, indexes in by_collection.items():
            database.command("createIndexes", name, indexes=indexes)
