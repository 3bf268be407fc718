"""`Entities.add` never overwrites: a copy of a root that exists becomes a new entity.

A copy of a root that was deleted, or that another store has, keeps its lineage. Only the store can tell these cases
apart, and `add` cannot wait for it. So `add` makes the likelier choice, and `settle_copies` checks it later.
"""

from copy import deepcopy
from weakref import WeakValueDictionary

from wakeline.entities.tracking.encoder import TreeEncoder
from wakeline.entities.tracking.new_lineages import LineageChoice
from wakeline.entities.values.entity import E, Entity, identity_of, root_of
from wakeline.registry.edit.unit_of_work import UnitOfWork, stored_root

_units: WeakValueDictionary[int, UnitOfWork] = WeakValueDictionary()
"""The units of work that user code has been given, by their `id`."""


def note_unit(unit: UnitOfWork) -> None:
    """Note a unit of work, so that no other unit changes the lineages of its objects while it is open."""
    _units[id(unit)] = unit


def root_to_add(unit: UnitOfWork, entity: E) -> E:
    """Return the object to add for `entity`, with new lineages if it seems to be a copy of a root that exists.

    That object is `entity` itself, unless another open unit of work is using `entity`.
    """
    lineage_id = entity.lineage_id
    if identity_of(entity).copied and not stored_root(entity) and _original_stays(unit, entity):
        choice = LineageChoice(entity, unit.view.catalog)
        choice.choose(new=True)
        choice.close()
    elif stored_root(entity) and not _belongs_to(unit, entity):
        others = (link() for link in _units.valuerefs())
        if any(other and not other.ended and _belongs_to(other, entity) for other in others):
            entity = deepcopy(entity)
        choice = LineageChoice(entity, unit.view.catalog)
        is_in_use = lineage_id in unit.heads or lineage_id in unit.removed or lineage_id in unit.added_by_lineage
        was_head = unit.view.loader.cache.last_head(unit.view.tenant, entity.ecs_id) is not None
        choice.choose(new=is_in_use or was_head or identity_of(entity).copied)
        unit.added_copies.append(choice)
    unit.added_by_lineage[entity.lineage_id] = entity
    return entity


async def settle_copies(unit: UnitOfWork) -> None:
    """Give each added copy new lineages if its original exists or is in use, and else the original's lineages."""
    choices, unit.added_copies = unit.added_copies, []
    if not choices:
        return
    taken = {*unit.heads, *(checkout.node.lineage_id for checkout in unit.history.values())}
    if unknown := {choice.original_id for choice in choices} - taken:
        taken.update(id for id, head in (await unit.view.heads(unknown)).items() if head.ecs_id)
    for choice in choices:
        root = choice.root
        if unit.removed.get(root.lineage_id) is root:  # The copy was removed again, which must not delete the original.
            del unit.removed[root.lineage_id]
            unit.taken_out.pop(root.lineage_id, None)
            unit.added = [each for each in unit.added if each is not root]
        else:
            choice.choose(new=choice.original_id in taken or choice.original_id in unit.removed)
            taken.add(choice.original_id)
        choice.close()


def _original_stays(unit: UnitOfWork, copy: Entity) -> bool:
    """Return whether the original of a copy is a root that the unit added, or a child that is still in its tree."""
    lineage_id = copy.lineage_id
    if lineage_id in unit.removed:
        return False
    if unit.added_by_lineage.get(lineage_id, copy) is not copy:
        return True
    if root_of(copy) is copy:
        return False
    encoder = TreeEncoder(unit.view.catalog, validate=False)
    encoder.node(root_of(copy))
    return any(each is not copy for each in encoder.objects().get(lineage_id, ()))


def _belongs_to(unit: UnitOfWork, root: Entity) -> bool:
    """Return whether a unit of work has handed out, added or removed this very root object."""
    lineage_id = root.lineage_id
    checkouts = [unit.heads.get(lineage_id), unit.history.get(root.ecs_id)]
    if any(checkout and checkout.objects.get(lineage_id) is root for checkout in checkouts):
        return True
    return unit.added_by_lineage.get(lineage_id) is root or unit.removed.get(lineage_id) is root
