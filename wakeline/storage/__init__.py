"""Stores records, in memory or in MongoDB. No other package imports the MongoDB drivers.

Start reading at `store.py`, which defines the `Store` protocol and its one atomic write. The other modules are:

- `memory.py` and `mongo.py`: the two stores. `documents.py` and the `mongo_*.py` modules are parts of the second.
- `deferred.py` and `scratch.py`: stores that wrap another store.
- `embedded.py`, `mongod_install.py` and `file_lock.py`: the `mongod` that Wakeline runs when it is given no URL.
- `backups.py`, `backup_file.py` and `sharding.py`: the work of the commands `backup`, `restore` and `shard`.
"""
