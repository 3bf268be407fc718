"""Write this release's database into a new folder of `releases`: `python -m tests.promises.write_database`.

The folder starts with the app and the queries of the release before. `--replace` writes the database again, which is
only for a version that is not yet released: one that is out must go on opening as it was.
"""

import argparse
import asyncio
import logging
import shutil
import tempfile
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from unittest.mock import patch

from bson import Timestamp
from pymongo import MongoClient

from tests.promises.asking import results_of
from tests.promises.release import RELEASES, Release, documents_in
from tests.promises.story import OTHER_TENANT, Story
from tests.serving import serving
from wakeline import MongoStore
from wakeline.records import log
from wakeline.storage import backup_file
from wakeline.storage.backups import back_up
from wakeline.storage.embedded import embedded_mongod

# Written as if years ago, the database suits any machine's clock, and whatever would expire in it has done so already.
AGE = datetime.now(UTC) - datetime(2020, 1, 1, tzinfo=UTC)
BLAMED = {"main": ["/balance", "/memo", ""], "small": ["/memo", "/cards/0"], "large": ["/cards/40/label", "/cards/41"]}
BLAMED |= {"drafted": ["/balance"], "reverted": ["/memo"], "guarded": ["/cards", "/pin"]}
BLAMED |= {"long": ["/cards/500/label"], "old diary": ["/user", "/pages/1/words"]}


class LongAgo(datetime):
    @classmethod
    def now(cls, tz=None):
        return datetime.now(tz) - AGE


def aged(time):
    return Timestamp(time.time - int(AGE.total_seconds()), time.inc)


def age_orders(database):
    for name, documents in documents_in(database).items():
        for document in (each for each in documents if "order" in each):
            database[name].update_one({"_id": document["_id"]}, {"$set": {"order": aged(document["order"])}})


def questions(documents, ids):
    """The name, tenant, variables and number of results of each operation to record."""

    def ids_in(name):
        return [each["_id"].partition("/")[2] for each in documents[name] if each["tenant"] == "default"]

    def ask(name, count=1, **variables):
        return name, "default", variables, count

    yield from [ask("Roots"), ask("Commits"), ask("Approvals"), ask("Threads"), ask("Threads", attached=ids["main"])]
    yield from [("Roots", OTHER_TENANT, {}, 1), ask("Keyed", type="Sample", key="every/kind")]
    yield from [ask("CreateAgain"), ask("InvokeAgain"), ask("StartAgain", id=ids["repeating thread"])]
    for id in sorted({each.partition("/")[0] for each in ids_in("heads")}):
        yield ask("History", id=id)
    for name, paths in BLAMED.items():
        yield from (ask("Blame", id=ids[name], path=path) for path in paths)
    for id in ids_in("branches"):
        yield from [ask("Branch", branch=id), ask("Commits", branch=id)]
    for id in ids_in("threads"):
        appends = [each["records"] for each in documents["log"] if each["_id"].startswith(f"default/{id}/")]
        records = [log.decode_record(line) for append in appends for line in append.split(b"\n")]
        yield ask("Thread", id=id)
        yield from (ask("Turn", id=each.turn_id) for each in records if isinstance(each, log.TurnQueued))
        if count := sum(isinstance(each, log.Event) for each in records):
            yield ask("Events", count, id=id)


async def write(release, store, database):
    app, writing = release.module.app, backup_file.writing
    with patch("wakeline.records.record.datetime", LongAgo):
        async with serving(app, store, "default") as server, app.open(store=store) as wakeline:
            await (story := Story(release.module, server)).tell()
            for name in ("CreateAgain", "InvokeAgain"):
                await results_of(wakeline, release, name, "default", {})
            await results_of(wakeline, release, "StartAgain", "default", {"id": story.ids["repeating thread"]})
    age_orders(database)
    async with app.open(store=store) as wakeline:
        answers = [
            {"query": name, "tenant": tenant, "variables": variables}
            | {"results": await results_of(wakeline, release, name, tenant, variables, count)}
            for name, tenant, variables, count in questions(documents_in(database), story.ids)
        ]
    release.save(database, story.ids, answers)
    with patch.object(backup_file, "writing", lambda path, head: writing(path, head | {"time": aged(head["time"])})):
        await back_up(store, release.backup)
    release.backup.chmod(0o644)
    await store.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replace", action="store_true")
    replace = parser.parse_args().replace
    release = Release(RELEASES / f"v{version('wakeline').replace('.', '_')}")
    if not release.folder.exists():
        before = Release.all()[-1]
        release.folder.mkdir()
        for name in ("__init__.py", "app.py", "queries.graphql"):
            shutil.copy(before.folder / name, release.folder)
    if (release.folder / "documents").exists():
        if not replace:
            parser.error(f"{release} has its database. Raise the version, or pass --replace if it is not yet released")
        shutil.rmtree(release.folder / "documents")
    logging.disable()  # The story has a tool that crashes.
    with tempfile.TemporaryDirectory() as folder, embedded_mongod(Path(folder)) as url, MongoClient(url) as client:
        asyncio.run(write(release, MongoStore(url), client["wakeline"]))
    print(f"Wrote {release.folder}")


if __name__ == "__main__":
    main()
