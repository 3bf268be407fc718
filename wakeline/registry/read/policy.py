"""These rules decide which roots a caller may see, and what inside them. They read nothing from the store.

`view.py` applies them, and holds the two rules that do read: `hidden_roots` and `visible_commits`.
"""

from wakeline.entities.classes.catalog import Catalog, special_fields
from wakeline.entities.codec.visibility import Visibility, owners_of
from wakeline.entities.values.node import Node
from wakeline.records.principal import Principal
from wakeline.records.text import is_well_formed
from wakeline.records.versions import Head
from wakeline.storage.store import AnyOf, Condition, Where

READ_ALL = "entities:read_all"
"""The scope that lets a caller see every entity, whoever owns it."""


def visibility_of(principal: Principal, catalog: Catalog) -> Visibility:
    """Return the rules for what the principal may see inside a root."""
    user = None if principal.may(READ_ALL) else principal.user
    return Visibility(catalog, user, sees_unknown_fields=principal.may("admin"))


def head_owners(root: Node, catalog: Catalog) -> list[str] | None:
    """Return the users named in a root's `Owner` fields, sorted, or None if its class has no such field."""
    owners = owners_of(root, catalog)
    return None if owners is None else sorted(filter(is_well_formed, owners))


def hides(principal: Principal, catalog: Catalog, head: Head) -> bool:
    """Return whether `head` is the head of a root that the principal may not see."""
    return head.root_id == head.lineage_id and belongs_to_others(principal, catalog, head)


def belongs_to_others(principal: Principal, catalog: Catalog, head: Head) -> bool:
    """Return whether a head's type has owners, and the principal is neither among them nor has `READ_ALL`.

    A head that does not list its owners yet is closed to every user without that scope.
    """
    if principal.may(READ_ALL):
        return False
    cls = catalog.named(head.type)
    owned = bool(special_fields(cls).owners) if cls else head.owners is not None
    return owned and principal.user not in (head.owners or ())


def seen_heads(principal: Principal, catalog: Catalog) -> list[Condition]:
    """Return the query conditions that select the heads of the roots which the principal may see."""
    if principal.may(READ_ALL):
        return []
    types = catalog.entity_types()
    open_to_all = Where("type", "in", [name for name, cls in types.items() if not special_fields(cls).owners])
    unknown_and_unowned = [Where("owners", "eq", None), *(Where("type", "ne", name) for name in types)]
    return [AnyOf([[Where("owners", "eq", principal.user)], [open_to_all], unknown_and_unowned])]
