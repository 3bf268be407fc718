"""Over generated classes, every write path stores a new value converted once, and leaves the other values alone."""

import copy
import dataclasses
import random
from collections.abc import Callable
from itertools import count
from typing import Annotated, Any, NamedTuple

import pydantic
import pytest
from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, WrapValidator, create_model
from typing_extensions import TypedDict

from tests.entities.conversion.writes import exported, import_one, patch, update
from wakeline import CallableRegistry, Entity, EntityRegistry, Key, MemoryStore, tool


def once(text):
    return f"<{text}>"


def refusing(text):
    if "<" in text:
        raise ValueError("is converted already")
    return once(text)


LEAVES = [
    Annotated[str, AfterValidator(once)],
    Annotated[str, BeforeValidator(once)],
    Annotated[str, PlainValidator(once)],
    Annotated[str, WrapValidator(lambda text, inner: once(inner(text)))],
    Annotated[str, AfterValidator(lambda text, info: once(text))],
    Annotated[str, AfterValidator(refusing)],
    Annotated[str, Field(pattern=r"^\w+$"), AfterValidator(once)],
    Annotated[str, BeforeValidator(lambda text: "<" + text), AfterValidator(lambda text: text + ">")],
]


class Shape(NamedTuple):
    """A generated type, with a maker of its JSON input."""

    annotation: Any
    make: Callable[[], Any]
    parts: Callable[[Any], "Shape"] | None = None


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = count()

    def text(self):
        return f"v{next(self.numbers)}"

    def shape(self, depth):
        kinds = ["list", "dict", "optional", "model", "entity", "dataclass", "pydantic dataclass", "typed dict"]
        if depth == 0 or self.random.random() < 0.2:
            return Shape(self.random.choice(LEAVES), self.text)
        kind = self.random.choice(kinds)
        inner = self.shape(depth - 1)
        if kind == "optional":
            return inner._replace(annotation=inner.annotation | None)
        if kind == "list":
            return Shape(list[inner.annotation], lambda: [inner.make(), inner.make()], lambda _: inner)
        if kind == "dict":
            return Shape(dict[str, inner.annotation], lambda: {"a": inner.make(), "b": inner.make()}, lambda _: inner)
        return self.holder(kind, {"a": inner, "b": self.shape(0)})

    def holder(self, kind, shapes, **more):
        name = f"Made{next(self.numbers)}"
        fields = {field: shape.annotation for field, shape in shapes.items()}
        settings = {"validate_assignment": self.random.random() < 0.4}
        if kind == "model":
            cls = create_model(name, __config__=settings, **fields)
        elif kind == "entity":
            cls = create_model(name, __base__=Entity, __cls_kwargs__=settings, **fields, **more)
        elif kind == "typed dict":
            cls = TypedDict(name, fields)
        elif kind == "dataclass":
            cls = dataclasses.make_dataclass(name, fields.items())
        else:
            cls = pydantic.dataclasses.dataclass(type(name, (), {"__annotations__": fields}), config=settings)
        return Shape(cls, lambda: {field: shape.make() for field, shape in shapes.items()}, shapes.get)

    def edit(self, shape, data):
        """Choose a path and new input for it. The last segment may add an item or an entry."""
        path = []
        while shape.parts and (not path or self.random.random() < 0.8):
            segments = list(range(len(data))) if isinstance(data, list) else sorted(data.keys() - {"key"})
            segment = self.random.choice(segments)
            grows = shape.parts("more") and self.random.random() < 0.4
            shape = shape.parts(segment)
            if grows:
                return [*path, len(data) if isinstance(data, list) else self.text()], shape.make()
            path.append(segment)
            data = data[segment]
        return path, shape.make()


def converted(data):
    if isinstance(data, list):
        return list(map(converted, data))
    if isinstance(data, dict):
        return {key: converted(item) for key, item in data.items()}
    return once(data)


def put(holder, path, value):
    """Set the value at a path, in JSON or in objects."""
    for segment in path[:-1]:
        holder = holder[segment] if isinstance(holder, list | dict) else getattr(holder, segment)
    if isinstance(holder, list):
        holder[path[-1] : path[-1] + 1] = [value]
    elif isinstance(holder, dict):
        holder[path[-1]] = value
    else:
        setattr(holder, path[-1], value)


async def by_register(registry, root, path, value):
    loaded = await registry.get(root.lineage_id)
    put(loaded, path, value)
    await registry.register(loaded)
    await registry.register(loaded)


async def by_unit_of_work(registry, root, path, value):
    async with registry.edit() as entities:
        loaded = await entities.get(type(root), "k")
        put(loaded, path, value)
        setattr(loaded, path[0], copy.copy(getattr(loaded, path[0])))


async def by_tool(registry, root, path, value):
    def edit(target) -> None:
        put(target, path, value)

    edit.__annotations__["target"] = type(root)
    execution = await CallableRegistry([tool(edit)], entities=registry).execute("edit", target="k")
    assert execution.error is None


async def by_copy(registry, root, path, value):
    loaded = (await registry.get(root.lineage_id)).model_copy(deep=True)
    if len(path) == 1:
        loaded = loaded.model_copy(update={path[0]: value})
    else:
        put(loaded, path, value)
    await registry.register(copy.deepcopy(loaded))


async def by_patch(registry, root, path, value):
    data = await exported(registry, root)
    for segment in path[:-1]:
        data = data[segment]
    op = "replace" if isinstance(data, list) and path[-1] < len(data) else "add"
    await patch(registry, root, {"op": op, "path": "".join(f"/{each}" for each in path), "value": value})


async def by_typed_update(registry, root, path, value):
    data = await exported(registry, root)
    put(data, path, value)
    await update(registry, root, **{path[0]: data[path[0]]})


async def by_import(registry, root, path, value, replace=False):
    data = await exported(registry, root)
    put(data, path, value)
    await import_one(registry, type(root), data, replace=replace)


async def by_replacing_import(registry, root, path, value):
    await by_import(registry, root, path, value, replace=True)


WRITES = [by_register, by_unit_of_work, by_tool, by_copy, by_patch, by_typed_update, by_import, by_replacing_import]


@pytest.mark.parametrize("seed", [*range(25), 125, 297])
async def test_each_write_path_converts_new_input_once(seed):
    generator = Generator(seed)
    shapes = {name: generator.shape(3) for name in "abc"}
    shape = generator.holder("entity", shapes, key=(Annotated[str, Key], "k"))
    cls, store = shape.annotation, MemoryStore()
    registry = EntityRegistry(store, [cls])

    def expect_edit(expected):
        path, value = generator.edit(shape, expected)
        put(expected, path, converted(value))
        return path, value

    given = shape.make()
    expected = converted(given) | {"key": "k"}
    root = generator.random.choice([cls, cls.model_construct])(**given)
    if isinstance(root.a, str | Entity) or root.model_dump(warnings=False) == expected:
        put(root, ["a"], (value := shapes["a"].make()))
        expected["a"] = converted(value)
    root = await registry.register(generator.random.choice([root, root.model_copy()]))
    assert await exported(registry, root) == expected

    for write in generator.random.sample(WRITES, len(WRITES)):
        await write(registry, root, *expect_edit(expected))
        assert await exported(registry, root) == expected, write.__name__

    cloned = copy.deepcopy(expected) | {"key": "clone"}
    original = await registry.get(root.lineage_id)
    put(original, *expect_edit(cloned))
    clone = original.clone()
    clone.key = "clone"
    assert await exported(registry, await registry.register(clone)) == cloned

    ours, theirs = await registry.get(root.lineage_id), await registry.get(root.lineage_id)
    for side, name in ((ours, "a"), (theirs, "b")):
        before_theirs = copy.deepcopy(expected)
        put(side, [name], (value := shapes[name].make()))
        expected[name] = converted(value)
        await registry.register(side)
    assert await exported(registry, root) == expected
    await registry.revert((await registry.commits(limit=1))[0].id)
    assert await exported(registry, root) == before_theirs

    grown = create_model(
        cls.__name__, __base__=Entity, more=(int, 0), **{n: (f.annotation, f) for n, f in cls.model_fields.items()}
    )
    assert await exported(EntityRegistry(store, [grown]), root) == before_theirs | {"more": 0}
