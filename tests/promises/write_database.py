"""Write the coming release's database into its folder of `releases`: `python -m tests.promises.write_database`.

A new folder starts with the app, the queries and the key of the release before. Each run replaces what the last one
wrote. That takes a version such as 0.2.0.dev0, because a release that is out must go on opening as it was.
"""

import argparse
import asyncio
import logging
import os
import shutil
import tempfile
import tomllib
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from pathlib import Path
from unittest.mock import patch

from bson import Timestamp
from pymongo import MongoClient

from tests.promises.asking import results_of
from tests.promises.release import RELEASES, Release, decrypted, documents_in, lines_of, put
from tests.promises.story import MAX_MODEL_BYTES, OTHER_TENANT, Story
from tests.serving import serving, until
from wakeline import MongoStore
from wakeline.records import log
from wakeline.storage import backup_file
from wakeline.storage.backups import back_up
from wakeline.storage.embedded import embedded_mongod

PYPROJECT = Path(__file__).parents[2] / "pyproject.toml"
# Written as if years ago, the database suits any machine's clock, and whatever would expire in it has done so already.
AGE = datetime.now(UTC) - datetime(2020, 1, 1, tzinfo=UTC)
BLAMED = {"main": ["/balance", "/memo", ""], "small": ["/memo", "/cards/0"], "large": ["/cards/40/label", "/cards/41"]}
BLAMED |= {"drafted": ["/balance"], "reverted": ["/memo"], "guarded": ["/cards", "/pin"]}
BLAMED |= {"long": ["/cards/500/label"], "old diary": ["/user", "/pages/1/words"]}
BLAMED |= {"paper": ["/text", "/scores/0", "/scores/1", "/scores/22"], "vault": ["/master", "/notes"]}


class LongAgo(datetime):
    @classmethod
    def now(cls, tz=None):
        return datetime.now(tz) - AGE


def aged(time):
    return Timestamp(time.time - int(AGE.total_seconds()), time.inc)


def age(database):
    """Age the times that come from MongoDB's clock."""
    database["meta"].update_many({"serving_until": {"$exists": True}}, {"$set": {"serving_until": LongAgo.now(UTC)}})
    for name, documents in documents_in(database).items():
        for document in (each for each in documents if "order" in each):
            database[name].update_one({"_id": document["_id"]}, {"$set": {"order": aged(document["order"])}})


def questions(documents, ids):
    """The name, tenant, variables and number of results of each operation to record."""

    def ids_in(name):
        return [each["_id"].partition("/")[2] for each in documents[name] if each["tenant"] == "default"]

    def ask(name, count=1, **variables):
        return name, "default", variables, count

    yield from [ask("Roots"), ask("Commits"), ask("Approvals"), ask("Ledger")]
    yield from [ask("Threads"), ask("Threads", attached=ids["main"])]
    yield from [("Roots", OTHER_TENANT, {}, 1), ask("Keyed", type="Sample", key="every/kind")]
    yield from [ask("CreateAgain"), ask("InvokeAgain"), ask("StartAgain", id=ids["repeating thread"])]
    for id in sorted({each.partition("/")[0] for each in ids_in("heads")}):
        yield ask("History", id=id)
    for name, paths in BLAMED.items():
        yield from (ask("Blame", id=ids[name], path=path) for path in paths)
    for id in ids_in("branches"):
        yield from [ask("Branch", branch=id), ask("Commits", branch=id)]
    for id in ids_in("threads"):
        records = list(lines_of(each for each in documents["log"] if each["_id"].startswith(f"default/{id}/")))
        yield ask("Thread", id=id)
        yield from (ask("Turn", id=values["turn_id"]) for name, values in records if name == "TurnQueued")
        if count := sum(issubclass(getattr(log, name), log.Event) for name, _ in records):
            yield ask("Events", count, id=id)


@asynccontextmanager
async def store_at(url):
    store = MongoStore(url)
    try:
        yield store
    finally:
        await store.close()


async def tell(release, url, database):
    """Tell the story, and return its ids. The database is left as it would be if the server had been killed."""
    app = release.module.app
    async with store_at(url) as store, store_at(url) as other_store:
        async with (
            serving(app, store, "default", max_model_bytes=MAX_MODEL_BYTES) as server,
            app.open(store=other_store) as wakeline,
        ):
            await (story := Story(release.module, server, wakeline)).tell()
            for name in ("CreateAgain", "InvokeAgain"):
                await results_of(wakeline, release, name, "default", {})
            await results_of(wakeline, release, "StartAgain", "default", {"id": story.ids["repeating thread"]})
            await until(lambda: not database["log"].find_one({"unposted": True}))
            left_behind = documents_in(database)
        put(database, left_behind)
        await story.after_the_server(store)
    return story.ids


async def write(release, url, database):
    with patch("wakeline.records.record.datetime", LongAgo):
        ids = await tell(release, url, database)
    age(database)
    written, writing = documents_in(database), backup_file.writing
    async with store_at(url) as store:
        async with release.module.app.open(store=store) as wakeline:
            asked = questions(decrypted(documents_in(database), release.secret_key), ids)
            answers = [
                {"query": name, "tenant": tenant, "variables": variables}
                | {"results": await results_of(wakeline, release, name, tenant, variables, count)}
                for name, tenant, variables, count in asked
            ]
        put(database, written)
        release.save(database, ids, answers)
        with patch.object(backup_file, "writing", lambda path, top: writing(path, top | {"time": aged(top["time"])})):
            await back_up(store, release.backup)
    release.backup.chmod(0o644)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.parse_args()
    version = tomllib.loads(PYPROJECT.read_text(encoding="utf-8"))["project"]["version"]
    coming, is_unreleased, _ = version.partition(".dev")
    if not is_unreleased:
        parser.error(f"{version} is a release. In pyproject.toml, raise the version to one that ends in .dev0")
    release = Release(RELEASES / f"v{coming.replace('.', '_')}")
    if not release.folder.exists():
        before = Release.all()[-1]
        release.folder.mkdir()
        for name in ("__init__.py", "app.py", "queries.graphql", "secret_key.txt"):
            shutil.copy(before.folder / name, release.folder)
    os.environ["WAKELINE_SECRET_KEY"] = release.secret_key
    logging.disable()  # The story has a tool that crashes.
    with tempfile.TemporaryDirectory() as folder, embedded_mongod(Path(folder)) as url, MongoClient(url) as client:
        asyncio.run(write(release, url, client["wakeline"]))
    print(f"Wrote {release.folder}")


if __name__ == "__main__":
    main()
