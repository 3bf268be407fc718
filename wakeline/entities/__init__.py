"""Entities as values: their classes, encoding, diff and merge. Nothing in this package does I/O.

An entity has two forms. User code edits *objects*, which are instances of its own Pydantic classes. Wakeline compares,
merges and stores *nodes*, which are immutable. Start with `values/entity.py` and `values/node.py`.

Each folder imports only from the folders that are listed before it:

    values/        the two forms, and paths into a tree
    classes/       the app's classes and their annotations
    conversion/    which values validators have converted already
    codec/         Python values to encoded values and back; validation; JSON for readers
    tracking/      the edits in a tree of objects, as new nodes
    merge/         diff, three-way merge and blame marks
    json_input/    a client's JSON or patch, as an entity
    upgrades/      old stored versions, converted to today's classes
"""

from functools import partial

from wakeline.entities.codec.baselines import baselines_for_assignment
from wakeline.entities.conversion.hooks import hook_classes
from wakeline.entities.tracking.clone import clone
from wakeline.entities.values.entity import set_functions

# `Entity.clone()` and the hooks of an entity class need the codec, which is built on `Entity`. Python runs this file
# before any caller can reach a module of the package, so they are joined here.
set_functions(clone, partial(hook_classes, baselines_of=baselines_for_assignment))
