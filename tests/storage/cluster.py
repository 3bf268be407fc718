"""A real sharded cluster on loopback, as small as one can be: its config server is also one of its two shards."""

import os
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager

from pymongo import MongoClient

from wakeline.storage.mongod_install import find_mongod

SHARDS = ("config", "second")
_MONGOD = [
    "--wiredTigerCacheSizeGB=0.25",
    "--wiredTigerEngineConfigString=log=(prealloc=false)",
    "--oplogSize=64",
    "--setParameter=enableTestCommands=1",
    # A change stream waits to hear from every shard, and an idle one speaks up only this often.
    "--setParameter=periodicNoopIntervalSecs=1",
]


@contextmanager
def _running(program, folder, *options):
    folder.mkdir()
    # While the port is bound and not listened on, nobody else is given it, and MongoDB may still take it.
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        common = [f"--port={port}", "--bind_ip=127.0.0.1", "--nounixsocket", "--logpath=log"]
        common.append("--setParameter=diagnosticDataCollectionEnabled=false")
        env = {**os.environ, "GLIBC_TUNABLES": "glibc.pthread.rseq=1"}
        with subprocess.Popen([find_mongod().with_name(program), *common, *options], cwd=folder, env=env) as process:
            try:
                yield f"127.0.0.1:{port}"
            finally:
                process.kill()


def _client(host):
    return MongoClient(host, directConnection=True, serverSelectionTimeoutMS=60_000)


@contextmanager
def sharded_cluster(folder, routers=1):
    """Gives the `host:port` of each mongos, and of each shard by name."""
    with ExitStack() as stack:

        def start(program, name, *options):
            return stack.enter_context(_running(program, folder / name, *options))

        shards = {
            name: start("mongod", name, role, f"--replSet={name}", "--dbpath=.", *_MONGOD)
            for name, role in zip(SHARDS, ("--configsvr", "--shardsvr"), strict=True)
        }
        for name, host in shards.items():
            with _client(host) as client:
                client.admin.command("replSetInitiate", {"_id": name, "members": [{"_id": 0, "host": host}]})
        for host in shards.values():
            with _client(host) as client:
                deadline = time.monotonic() + 60
                while not client.admin.command("hello")["isWritablePrimary"]:
                    assert time.monotonic() < deadline
                    time.sleep(0.02)
        hosts = [start("mongos", f"router{n}", f"--configdb=config/{shards['config']}") for n in range(routers)]
        with _client(hosts[0]) as client:
            client.admin.command("transitionFromDedicatedConfigServer")
            client.admin.command("addShard", f"second/{shards['second']}", name="second")
            client.admin.command("balancerStop")
        yield hosts, shards
