"""The fault harness: servers on a replica set move money while they are killed, frozen and cut off."""
