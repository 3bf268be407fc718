"""The registry keeps entities in a store: it loads them, tracks edits, and commits those edits as new versions.

Start with `registry.py`, whose `EntityRegistry` calls into every folder. Imports point down this list:

    registry.py        the public `EntityRegistry` and `Branch`
    edit/, branches/   units of work that yield changesets; branches, reverts and purges. Neither imports the other
    commit/            merges a changeset onto the current heads, and stores the result in one atomic write
    read/              the `View` through which one caller reads one branch
    format/            converts nodes to stored bytes and back, and caches them
"""
