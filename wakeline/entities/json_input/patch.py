"""An RFC 6902 patch, applied so that every part of the result still knows the stored value that it stands for."""

from copy import deepcopy
from dataclasses import replace
from typing import Any

import jsonpatch
from jsonpointer import JsonPointerException

from wakeline.entities.classes.catalog import Catalog
from wakeline.entities.codec.codec import too_deep
from wakeline.entities.codec.validation import short_repr
from wakeline.entities.json_input.matching import Paired, Stored
from wakeline.entities.tracking.encoder import cloned
from wakeline.entities.values.node import Node, map_children
from wakeline.entities.values.paths import parse_pointer
from wakeline.errors import Invalid


def patched(node: Node, patch: Any, catalog: Catalog) -> Paired:
    """The JSON of an entity after a patch. Raises `Invalid`."""
    if not isinstance(patch, list):
        raise Invalid('A patch is a list of operations, like [{"op": "replace", "path": "/title", "value": "Japan"}]')
    stored = Stored.of(node, catalog)
    root, data = Paired(stored.shown, stored), deepcopy(stored.shown)
    for number, operation in enumerate(patch):
        if not (isinstance(operation, dict) and isinstance(operation.get("path"), str)):
            raise Invalid(f'Operation {number} of the patch must be an object with an "op" and a "path"', [number])
        try:
            # The library checks each operation on plain JSON, so `_follow` only meets those that work.
            data = jsonpatch.apply_patch(data, [deepcopy(operation)], in_place=True)
            if operation["op"] != "test" and operation["path"] == "":
                root = Paired(deepcopy(data), stored)
            else:
                _follow(root, operation)
        except RecursionError:
            raise too_deep().within(node.type) from None
        except (jsonpatch.JsonPatchException, JsonPointerException, TypeError, LookupError, ValueError) as error:
            cause = (
                str(error).split(" not found in ")[0] + " not found" if " not found in " in str(error) else str(error)
            )
            raise Invalid(
                f"Operation {number} of the patch fails at {short_repr(operation['path'])}: {cause[:200]}", [number]
            ) from None
    return root


def _follow(root: Paired, operation: dict[str, Any]) -> None:
    op, path = operation["op"], operation["path"]
    if op == "test" or (op == "move" and operation["from"] == path):
        return
    if op in ("move", "copy"):
        source, parts, key = _place(root, operation["from"])
        part = parts.pop(key) if op == "move" else _copy(parts[key])
        target, parts, key = _place(root, path)
        stays = source is target and not (source.stored and source.stored.content.cls)
        if not stays and part.stored and part.stored.disguised:  # Elsewhere, what its serialiser masks would show.
            raise ValueError(f"{short_repr(operation['from'])} is not shown as it is stored. Give the value itself")
    else:
        target, parts, key = _place(root, path)
        if op == "remove":
            del parts[key]
            return
        replaced = parts[key] if op == "replace" else parts.get(key) if isinstance(parts, dict) else None
        part = Paired(operation["value"])
        if replaced:
            part.stored, part.rivals = replaced.stored, replaced.rivals
    if isinstance(parts, list) and op != "replace":
        parts.insert(key, part)
    else:
        parts[key] = part


def _place(root: Paired, pointer: str) -> tuple[Paired, Any, Any]:
    """The container that a pointer ends in, its parts, and the key or position among them."""
    if not pointer:
        raise ValueError("an entity cannot be copied into itself")
    holder, (*way, last) = root, parse_pointer(pointer)
    for segment in way:
        parts, key = _open(holder, segment)
        holder = parts[key]
    return holder, *_open(holder, last)


def _open(holder: Paired, segment: str) -> tuple[Any, str | int]:
    parts = holder.opened = holder.parts()
    if parts is None:
        raise ValueError("only an object or a list has parts")
    if isinstance(parts, dict):
        return parts, segment
    if holder.stored and holder.stored.items is None and holder.data is holder.stored.shown:
        raise ValueError("this list is not shown as it is stored. Replace all of it")
    return parts, len(parts) if segment == "-" else int(segment)


def _copy(part: Paired) -> Paired:
    """The same again, with new lineages for the entities in it."""
    stored = part.stored and replace(part.stored, value=map_children(part.stored.value, cloned))
    copy = Paired(part.data, stored, part.rivals)
    if isinstance(part.opened, dict):
        copy.opened = {name: _copy(each) for name, each in part.opened.items()}
    elif part.opened is not None:
        copy.opened = [*map(_copy, part.opened)]
    return copy
