"""The rule that a commit leaves other users' children exactly as they are, and where they are."""

from collections import defaultdict
from collections.abc import Iterator

from wakeline.entities.codec.visibility import Visibility
from wakeline.entities.values.locations import NodeLocation, locations_by_lineage
from wakeline.entities.values.node import Forest, Node
from wakeline.errors import NotFound


def require_others_kept(visibility: Visibility, before: Forest, after: Forest) -> None:
    """Raise `NotFound` if going from `before` to `after` changes, moves or removes a child that is hidden in `before`.

    Such a child may shift within its list, but not past another hidden child.
    """
    hidden = [location for root in before.values() for location in _hidden_children(visibility, root)]
    if not hidden:
        return
    locations = locations_by_lineage(after.values())
    last_positions: dict[object, int] = defaultdict(int)
    for old in hidden:
        new = locations.get(old.node.lineage_id)
        if new is None or not _stayed(old, new) or not _same_tree(old.node, new.node):
            raise _refusal(old.node, "change, move or remove")
        position = new.step[-1]
        if isinstance(position, int):
            holder = old.container_key, old.step[:-1]
            if position < last_positions[holder]:
                raise _refusal(old.node, "move")
            last_positions[holder] = position


def require_none_restored(visibility: Visibility, before: Forest, after: Forest) -> None:
    """Raise `NotFound` if an undo from `before` to `after` brings back a child that the caller may not see."""
    hidden = [location.node for root in after.values() for location in _hidden_children(visibility, root)]
    present = locations_by_lineage(before.values()) if hidden else {}
    for node in hidden:
        if node.lineage_id not in present:
            raise _refusal(node, "bring back")


def _hidden_children(visibility: Visibility, root: Node) -> Iterator[NodeLocation]:
    """Yield the outermost hidden entities of a tree. Those in one list come in their order."""
    if not visibility.may_hide_in(root):
        return
    locations = NodeLocation(root).children()
    for location in locations:  # The loop appends to `locations`.
        if visibility.hides(location.node):
            yield location
        else:
            locations += location.children()


def _stayed(old: NodeLocation, new: NodeLocation) -> bool:
    return old.container_key == new.container_key and old.root == new.root


def _same_tree(old: Node, new: Node) -> bool:
    return old.is_version(new) or (old.data == new.data and all(map(_same_tree, old.children, new.children)))


def _refusal(child: Node, action: str) -> NotFound:
    return NotFound(f"This would {action} a {child.type} that is not yours. Nothing was changed")
