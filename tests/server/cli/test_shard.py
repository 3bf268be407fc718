import pytest

from tests.serving import run_command
from wakeline import SetupError
from wakeline.storage.sharding import shard


async def test_a_replica_set_is_told_that_it_has_no_shards(mongo_store):
    with pytest.raises(SetupError, match=r"is a replica set, which has no shards.*mongos"):
        await shard(mongo_store)


async def test_the_embedded_database_is_not_started_only_to_be_refused(tmp_path):
    code, _, stderr = await run_command("shard", cwd=tmp_path)
    assert code == 1 and stderr.startswith("wakeline: The embedded MongoDB has no shards")
    assert not list(tmp_path.iterdir())
