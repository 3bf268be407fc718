from enum import Enum
from typing import Generic, Literal, TypeVar

import graphql
import pytest
from pydantic import BaseModel, ConfigDict, FutureDate, create_model, model_serializer

from tests.schema import models
from tests.serving import run_command, serving
from wakeline import App, DefinitionError, Entity, EntityRegistry, Invalid, MemoryStore
from wakeline.resolvers.build_schema import build_schema

T = TypeVar("T")


def entity(name, /, **fields):
    return create_model(name, __base__=Entity, **fields)


def types_of(*entities):
    return graphql.build_schema(build_schema(App(entities=entities)).as_str()).type_map


def test_everything_in_the_schema_has_a_description():
    types = types_of(*models.app._roots.values())
    described = {}
    for name, kind in types.items():
        if not name.startswith("__"):
            described[name] = kind
            for key, part in (getattr(kind, "fields", None) or getattr(kind, "values", {})).items():
                described[f"{name}.{key}"] = part
                described |= {f"{name}.{key}({arg})": each for arg, each in getattr(part, "args", {}).items()}
    assert [name for name, each in described.items() if not each.description] == []
    assert (types["Site"].description, types["Site"].fields["town"].description) == (
        "Where something is.",
        "The nearest town.",
    )


def test_names_that_are_taken_give_way():
    class Box(BaseModel, Generic[T]):
        item: T

    role = Enum("Role", "GUEST")
    message = entity("Message", role=role, größe=int, box=Box[int])
    node = entity("Node", edges=list[entity("NodeEdge")], kind=Literal["a b", "a-b"])
    types = types_of(message, node, entity("Diff"), entity("Merge"))
    assert str(types["MessageEntity"].fields["role"].type) == "RoleEntity!"
    assert str(types["MessageEntity"].fields["box"].type) == "BoxInt!"
    assert {"messageEntity", "messageEntityList", "diff", "diffEntity", "merge"} <= types["Query"].fields.keys()
    assert str(types["Mutation"].fields["mergeCreate"].type) == "MergePayload_!"
    assert "lineageId" in types["NodeEdge"].fields and "cursor" in types["NodeEdge_"].fields
    assert list(types["NodeKind"].values) == ["a_SPACE_b", "a_MINUS_b"]


@pytest.mark.parametrize(
    ("entities", "message"),
    [
        ([entity("Form", due_at=int, dueAt=int)], "Form would have two fields called dueAt. Rename"),
        ([entity("Form", ecsId=int)], "Form would have two fields called ecsId"),
        ([entity("Form"), entity("FormList")], "Query would have two fields called formList"),
        ([entity("Turn"), entity("TurnEntity")], "would both be the GraphQL type TurnEntity. Rename"),
    ],
)
def test_names_that_cannot_give_way_are_an_error_with_the_fix(entities, message):
    with pytest.raises(DefinitionError, match=message):
        build_schema(App(entities=entities))


async def test_two_apps_with_the_same_type_names_share_a_process(server, mongo_store, tenant):
    class Job(Entity):
        title: str
        salary: int

        @model_serializer
        def _public(self):
            return {"title": self.title}

    await models.new(server, "Job", code="A")
    async with serving(App(entities=[Job]), mongo_store, tenant + "b") as other:
        made = await models.create(other, "Job", "title salary", title="Cook", salary=1)
        assert made["it"] == {"title": "Cook", "salary": None}
        assert await server.one('{ job(key: "A") { code } }') == {"code": "A"}


async def test_data_that_no_longer_fits_has_no_entity_and_says_why(server, mongo_store, tenant):
    id = await models.new(server, "Pet", name="Tom")
    async with serving(App(entities=[entity("Pet", name=str, age=int)]), mongo_store, tenant) as later:
        assert await later.one(f'{{ lineage(id: "{id}") {{ head {{ entity {{ _id }} }} }} }}') == {
            "head": {"entity": None}
        }
        assert "no longer fits" in (await later.raw("{ petList { nodes { name } } }"))["errors"][0]["message"]
        assert (await models.update(later, "Pet", id, {"age": 3}, "name age"))["it"] == {"name": "Tom", "age": 3}


async def test_a_strict_model_that_keeps_enum_values_is_written_and_stays_strict(mongo_store, tenant):
    class Size(Enum):
        SMALL = "s"
        LARGE = "l"

    class Shirt(Entity):
        model_config = ConfigDict(strict=True, use_enum_values=True)
        size: Size
        others: list[Size | None] = []
        stock: dict[Size, int] = {}
        price: int = 0

    async with serving(App(entities=[Shirt]), mongo_store, tenant) as server:
        id = await models.new(server, "Shirt", size="SMALL", others=["LARGE", None], stock={"l": 2})
        updated = await models.update(server, "Shirt", id, {"size": "LARGE"}, "size others stock")
        assert updated["it"] == {"size": "LARGE", "others": ["LARGE", None], "stock": {"l": 2}}
        for where in ["size: {eq: LARGE}", "size: {oneOf: [LARGE]}", "others: {contains: LARGE}"]:
            assert await server.one(f"{{ shirtList(where: {{{where}}}) {{ totalCount }} }}") == {"totalCount": 1}

    for field, value in [("price", "5"), ("size", "xl")]:
        with pytest.raises(Invalid, match=f"Shirt.{field}: expected"):
            await EntityRegistry(MemoryStore(), [Shirt]).register(
                Shirt(size=Size.SMALL).model_copy(update={field: value})
            )


async def test_a_list_is_filtered_by_a_date_that_its_field_could_not_hold(mongo_store, tenant):
    async with serving(App(entities=[entity("Loan", due=FutureDate)]), mongo_store, tenant) as server:
        await models.new(server, "Loan", due="2999-01-01")
        assert await server.one('{ loanList(where: {due: {gt: "2000-01-01"}}) { totalCount } }') == {"totalCount": 1}


async def test_the_command_prints_the_schema_without_a_database(tmp_path):
    code, stdout, _ = await run_command("schema", cwd=tmp_path)
    assert code == 0 and "tripList" in graphql.build_schema(stdout).query_type.fields
    assert list(tmp_path.iterdir()) == []
