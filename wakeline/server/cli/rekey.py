"""`wakeline rekey`, and what other commands say about the secret key."""

import os

from wakeline.storage.mongo import MongoStore
from wakeline.storage.rekey import NEW_VARIABLE, rekey
from wakeline.storage.secret_key import VARIABLE

KEY_NEEDED = (
    f"Its secrets are encrypted, and it cannot be restored without the key: {VARIABLE}, or else secret.key in the "
    "data folder. The key is not in the backup, so keep a copy of it in another place."
)


async def rotate_key(store: MongoStore) -> str:
    """Move a database to a new key, and return what to tell the user."""
    done = await rekey(store, os.environ.get(NEW_VARIABLE))
    said = f"Encrypted {done.records:,} records of the database {done.database} again."
    if done.new_file is None:
        return f"{said} Now set {VARIABLE} to the new key. Keep the old key for the backups that were made with it."
    said += f" The new key is in {done.new_file}."
    if done.old_file:
        said += f" Earlier backups need the old key, which is now in {done.old_file}."
    return said
