from typing import Annotated

import pytest

from tests.schema.models import create, faults, get, new, update
from wakeline import App, Entity, Key, Owner, Principal, Ref


class Diary(Entity):
    title: Annotated[str, Key]
    owner: Annotated[str, Owner]


class Index(Entity):
    diaries: list[Ref[Diary]]


@pytest.fixture
def app(tenant):
    async def authenticate(user):
        return Principal(user, tenant, frozenset() if user == "reader" else frozenset({"entities:write"}))

    return App(entities=[Diary, Index], authenticate=authenticate)


def become(server, user):
    server.http.headers["Authorization"] = f"Bearer {user}"


async def test_someone_else_s_root_does_not_exist_in_the_typed_schema(server):
    ids = []
    for user in ("ann", "bob"):
        become(server, user)
        ids.append(await new(server, "Diary", title=user, owner=user))
    assert await server.query(
        '{ diary(key: "ann") { title } diaryList(orderBy: {title: ASC}) { totalCount nodes { title } } }'
    ) == {"diary": None, "diaryList": {"totalCount": 1, "nodes": [{"title": "bob"}]}}
    assert await get(server, "Diary", ids[0], "title") is None
    linked = await create(server, "Index", "diaries { title }", diaries=ids)
    assert linked["it"] == {"diaries": [None, {"title": "bob"}]}
    assert faults(await update(server, "Diary", ids[0], {"owner": "bob"})) == [("NOT_FOUND", ["lineageId"])]


async def test_typed_writes_need_the_scope(server):
    become(server, "ann")
    id = await new(server, "Index", diaries=[])
    become(server, "reader")
    assert faults(await create(server, "Index", diaries=[])) == [("FORBIDDEN", None)]
    assert faults(await update(server, "Index", id, {})) == [("FORBIDDEN", None)]
