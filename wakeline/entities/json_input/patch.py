"""Applying an RFC 6902 patch so that each part of the result stays matched with its stored value."""

from copy import deepcopy
from dataclasses import replace
from typing import Any

import jsonpatch
from jsonpointer import EndOfList, JsonPointer, JsonPointerException

from wakeline.entities.codec.field_errors import short_repr, too_deep
from wakeline.entities.codec.visibility import Visibility
from wakeline.entities.json_input.matching import MatchedJson, StoredValue
from wakeline.entities.tracking.encoder import cloned
from wakeline.entities.values.node import Node, map_children
from wakeline.entities.values.paths import parse_pointer, quoted
from wakeline.errors import Invalid


class _QuietPointer(JsonPointer):
    """A JSON Pointer whose error for a missing key does not quote the whole object, as the library's error does."""

    def walk(self, doc: Any, part: Any) -> Any:
        if isinstance(doc, dict) and part not in doc:
            raise JsonPointerException(f"member '{part}' not found")
        return super().walk(doc, part)


def patched(node: Node, patch: Any, visibility: Visibility) -> MatchedJson:
    """Apply a patch to a stored entity's JSON, and return the matched result. Raise `Invalid` if the patch fails."""
    if not isinstance(patch, list):
        raise Invalid('A patch is a list of operations, like [{"op": "replace", "path": "/title", "value": "Japan"}]')
    stored = StoredValue.of(node, visibility)
    root = MatchedJson(stored.shown, stored)
    data = deepcopy(stored.shown)
    for number, operation in enumerate(patch):
        if not (isinstance(operation, dict) and isinstance(operation.get("path"), str)):
            raise Invalid(f'Operation {number} of the patch must be an object with an "op" and a "path"', [number])
        at_fault = operation["path"]
        try:
            if operation.get("op") in ("move", "copy") and isinstance(operation.get("from"), str):
                at_fault = operation["from"]
                if isinstance(_QuietPointer(at_fault).resolve(data), EndOfList):
                    raise ValueError("there is no item after the end of a list")
                at_fault = operation["path"]
            # The library first tries each operation on plain JSON, so `_apply` gets only valid operations.
            data = jsonpatch.apply_patch(data, [deepcopy(operation)], in_place=True, pointer_cls=_QuietPointer)
            if operation["op"] != "test" and operation["path"] == "":
                root = MatchedJson(deepcopy(data), stored)
            else:
                _apply(root, operation)
        except RecursionError:
            raise too_deep().within(node.type) from None
        except (jsonpatch.JsonPatchException, JsonPointerException, TypeError, LookupError, ValueError) as error:
            where = quoted(at_fault[:300])
            raise Invalid(f"Operation {number} of the patch fails at {where}: {str(error)[:200]}", [number]) from None
    return root


def _apply(root: MatchedJson, operation: dict[str, Any]) -> None:
    """Apply one valid patch operation to matched JSON, in place. A moved value takes its stored value along."""
    op = operation["op"]
    path = operation["path"]
    if op == "test" or (op == "move" and operation["from"] == path):
        return
    if op in ("move", "copy"):
        source, parts, key = _locate(root, operation["from"])
        part = parts.pop(key) if op == "move" else _copy(parts[key])
        target, parts, key = _locate(root, path)
        # Within one list or dict the same serialiser applies. Anywhere else, the data that it masks would be shown.
        same_serialiser = source is target and not (source.stored and source.stored.content.cls)
        if isinstance(parts, dict) and root.stored and root.stored.value.problem:
            same_serialiser = False  # In data that no longer fits, each key is masked or shown by its name.
        if not same_serialiser and part.stored and part.stored.is_hidden_by_place:
            raise ValueError(f"{short_repr(operation['from'])} is not shown as it is stored. Give the value itself")
    else:
        _, parts, key = _locate(root, path)
        if op == "remove":
            del parts[key]
            return
        part = MatchedJson(operation["value"])
        if op == "replace" or (isinstance(parts, dict) and key in parts):
            part.stored = parts[key].stored
            part.candidates = parts[key].candidates
    if isinstance(parts, list) and op != "replace":
        parts.insert(key, part)
    else:
        parts[key] = part


def _locate(root: MatchedJson, pointer: str) -> tuple[MatchedJson, Any, Any]:
    """Follow a JSON Pointer. Return the last container on its path, that container's parts, and the final key."""
    if not pointer:
        raise ValueError("an entity cannot be copied into itself")
    *leading, last = parse_pointer(pointer)
    container = root
    for segment in leading:
        parts, key = _open(container, segment)
        container = parts[key]
    parts, key = _open(container, last)
    return container, parts, key


def _open(container: MatchedJson, segment: str) -> tuple[Any, str | int]:
    """Split a JSON object or list into editable parts. Return the parts, and `segment` as a key or index for them."""
    parts = container.opened = container.parts()
    if parts is None:
        raise ValueError("only an object or a list has parts")
    if isinstance(parts, dict):
        return parts, segment
    if container.stored and container.stored.items is None and container.data is container.stored.shown:
        raise ValueError("this list is not shown as it is stored. Replace all of it")
    if segment == "-":  # The position after the last item.
        return parts, len(parts)
    return parts, int(segment)


def _copy(part: MatchedJson) -> MatchedJson:
    """Return a copy of matched JSON in which the stored entities are clones, without other users' entities."""
    stored = part.stored
    if stored and stored.is_anothers:
        stored = None
    elif stored:
        stored = replace(stored, value=map_children(stored.visibility.pruned(stored.value), cloned))
    copy = MatchedJson(part.data, stored, part.candidates)
    if isinstance(part.opened, dict):
        copy.opened = {name: _copy(inner) for name, inner in part.opened.items()}
    elif part.opened is not None:
        copy.opened = list(map(_copy, part.opened))
    return copy
