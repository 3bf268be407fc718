"""Excluded fields, and the fields that a subclass adds to a plain model."""

import json
from dataclasses import dataclass
from typing import Annotated, Any

import pytest
from pydantic import BaseModel, Field, RootModel, SecretStr, SerializeAsAny, computed_field, create_model
from typing_extensions import TypedDict

from wakeline import App, Entity, EntityRegistry, Invalid, Key, MemoryStore, Principal, diff, merge

MASK = "**********"
GUEST = Principal("guest", scopes=["entities:write"])


class User(BaseModel):
    name: str

    @computed_field
    def role(self) -> str:
        return "user"


class Member(User):
    password_hash: str = "HASH"

    @computed_field
    def role(self) -> str:
        return "member"

    @computed_field
    def hash_again(self) -> str:
        return self.password_hash


@dataclass
class Spot:
    x: int


@dataclass
class ExactSpot(Spot):
    street: str = "HASH"


class Seat(TypedDict):
    user: User


class Users(RootModel[list[User]]):
    pass


class Bank(BaseModel):
    city: str = "Bern"
    iban: str = Field(default="IBAN", exclude=True)


class Pet(Entity):
    pass


class Dog(Pet):
    breed: str


class Post(Entity):
    slug: Annotated[str, Key] = "p"
    author: User = Member(name="ann")
    readers: list[User] = [Member(name="bea"), Member(name="cy", password_hash="HASH 2")]
    by_name: dict[str, User | None] = {"di": Member(name="di")}
    seat: Seat = {"user": Member(name="ed")}
    wrapped: Users = Users([Member(name="flo")])
    spot: Spot = ExactSpot(1)
    whole: SerializeAsAny[User] = Member(name="gus", password_hash="shown")
    bank: Bank = Bank()
    scores: dict[str, int] = Field(default={"SSN": 1}, exclude=True)
    pet: Pet = Dog(breed="pug")
    spare: Any = None


def passed_on(value: Any) -> Any:
    return value


@pytest.fixture
async def blog(store, tenant):
    async with App(entities=[Post], tools=[passed_on]).open(store=store) as wakeline:
        principal = Principal("guest", tenant, ["entities:write", "tools:invoke"])

        async def ask(text, **variables):
            result = await wakeline.execute(text, variables, principal=principal)
            assert not result.errors, result.errors
            return next(iter(result.data.values()))

        ask.entities = wakeline.entities(principal)
        ask.post = await ask.entities.register(Post())
        yield ask


async def patch(ask, id, *operations):
    text = "mutation($id: ID!, $patch: JSON!) { entityPatch(lineageId: $id, patch: $patch) { errors { message } } }"
    return (await ask(text, id=id, patch=list(operations)))["errors"]


async def test_a_plain_model_shows_its_declared_class_and_an_entity_its_own(blog):
    post = await blog(
        """{ post(key: "p") { _version { data } author { __typename ...Hash } readers { ...Hash } wrapped { ...Hash }
          byName { value { ...Hash } } seat { user { ...Hash } } whole { ...Hash } spot { __typename } } }
          fragment Hash on Member { passwordHash hashAgain }"""
    )
    assert post["_version"]["data"] == blog.post.model_dump(mode="json") | {"pet": {"breed": "pug"}}
    assert "HASH" not in json.dumps(post) and post["whole"]["passwordHash"] == "shown"
    assert (post["author"], post["spot"]) == ({"__typename": "User"}, {"__typename": "Spot"})


async def test_hidden_fields_survive_patches_typed_updates_and_imports(blog):
    id = blog.post.lineage_id
    steps = [{"op": "replace", "path": "/author", "value": {"name": "Ann"}}]
    assert not await patch(blog, id, *steps, {"op": "move", "from": "/readers/0", "path": "/readers/1"})
    update = """mutation($id: ID!) { postUpdate(lineageId: $id, input: {author: {user: {name: "Anne"}},
      bank: {city: "Chur"}}) { errors { message } post { _version { data } } } }"""
    record = (await blog(update, id=id))["post"]["_version"]["data"]
    record["readers"][0]["name"] = "Cy"
    for replace in ("true", "false"):
        text = (
            'mutation($all: [JSON!]!) { entityImport(type: "Post", records: $all, replace: %s) { errors { message } } }'
        )
        assert not (await blog(text % replace, all=[record]))["errors"]
    stored = await blog.entities.get(id)
    assert stored.author == Member(name="Anne")
    assert stored.readers == [Member(name="Cy", password_hash="HASH 2"), Member(name="bea")]
    assert (stored.bank, stored.scores, stored.spot) == (Bank(city="Chur"), {"SSN": 1}, ExactSpot(1))


@pytest.mark.parametrize("op", ["copy", "move"])
async def test_a_patch_cannot_take_a_hidden_value_to_where_it_would_show(blog, op):
    for source in ("/author", "/readers", "/readers/0", "/author/password_hash", "/scores", "/bank/iban"):
        for target in ("/whole", "/spare"):
            assert await patch(blog, blog.post.lineage_id, {"op": op, "from": source, "path": target}), source
    tests = [{"op": "test", "path": "/bank/iban", "value": guess} for guess in ("IBAN", "nope")]
    right, wrong = [await patch(blog, blog.post.lineage_id, each) for each in tests]
    assert right == wrong != []


async def test_a_reference_reads_no_hidden_field_and_lists_none(blog):
    async def passed(path):
        text = """mutation($given: JSON!) {
          toolInvoke(name: "passed_on", arguments: $given) { toolExecution { result error } } }"""
        return (await blog(text, given={"value": f"@{blog.post.lineage_id}.{path}"}))["toolExecution"]

    for path in ("scores", "scores.SSN", "scores.none", "bank.iban", "author.password_hash"):
        assert "is a hidden field" in (await passed(path))["error"]
        assert await blog(f'{{ resolve(reference: "@{blog.post.lineage_id}.{path}") }}') == MASK
    assert (await passed("author"))["result"].keys() == {"name", "role"}
    assert (await passed("bank"))["result"] == {"city": "Bern"}
    assert (await passed("author.none"))["error"].endswith("has the fields name")


async def test_blame_cannot_tell_which_keys_a_hidden_field_has(blog):
    found = [
        await blog.entities.blame(blog.post, path) for path in ("/scores/SSN", "/scores/no", "/author/password_hash")
    ]
    assert [each.value for each in found] == [MASK] * 3


def test_diffs_and_conflicts_mask_hidden_fields_and_the_keys_in_them():
    base = Post()
    ours, theirs = base.model_copy(deep=True), base.model_copy(deep=True)
    for number, side in enumerate((ours, theirs), 2):
        side.author.password_hash += str(number)
        side.scores |= {"SSN": number, "SSN 2": 0}
    ours.readers.append(Member(name="new"))
    assert [(each.path, each.before, each.after) for each in diff(base, ours)] == [
        ("/author/password_hash", MASK, MASK),
        ("/readers/2", None, {"name": "new", "role": "member"}),
        ("/scores", MASK, MASK),
    ]
    conflicts = merge(base, ours, theirs).conflicts
    assert {(each.path, each.current) for each in conflicts} == {("/author/password_hash", MASK), ("/scores", MASK)}
    assert "SSN" not in str(conflicts)


async def test_a_filter_tests_no_excluded_value(blog):
    blog.post.spare = Bank()
    await blog.entities.register(blog.post)
    async with blog.entities.edit() as entities:
        for where in ({"scores": {"contains": "SSN"}}, {"bank.iban": "IBAN"}, {"bank": {"iban": "IBAN"}}):
            with pytest.raises(Invalid, match="excluded field"):
                await entities.find(Post, where)
        assert not await entities.find(Post, {"spare.iban": "IBAN"})
        assert await entities.find(Post, {"spare.city": "Bern", "bank.city": "Bern"})


class Before(Entity, name="Person"):
    name: str = "Ann"
    ssn: str = Field(default="HIDDEN ssn", exclude=True)
    key: str = "HIDDEN key"
    bank: Bank = Bank(iban="HIDDEN iban")
    author: User = Member(name="ann", password_hash="HIDDEN hash")


def after(**fields):
    kept = {"name": (str, ...), "ssn": (str, Field(exclude=True)), "key": (SecretStr, ...), "bank": (Bank, ...)}
    chosen = {name: field for name, field in (kept | {"author": (User, ...)} | fields).items() if field}
    return create_model("Person", __base__=Entity, **chosen)


async def reopened(cls):
    """Return an app that has `cls` on a store in which `Before` stored a person, and that person's id."""
    person = await EntityRegistry(store := MemoryStore(), [Before]).register(Before())
    return App(entities=[cls]).open(store=store), person.lineage_id


READ = """{ lineages { nodes { head { data problem changes { after } blame(path: "/key") { value } } } } }"""


@pytest.mark.parametrize(
    ("cls", "hidden_from_admins"),
    [
        (after(email=(str, ...)), True),
        (after(ssn=(int, Field(exclude=True))), True),
        (after(ssn=None, tax_id=(str, Field(exclude=True))), True),
        (after(key=(list[SecretStr], ...), bank=(list[Bank], ...)), True),
        (after(ssn=None, email=(str, ...)), False),
        (Pet, False),
    ],
)
async def test_data_that_no_longer_fits_keeps_its_hidden_values(cls, hidden_from_admins):
    opened, _ = await reopened(cls)
    async with opened as wakeline:
        guest, admin = [
            await wakeline.execute(READ, principal=who) for who in (GUEST, Principal("root", scopes=["admin"]))
        ]
    assert not guest.errors and guest.data["lineages"]["nodes"][0]["head"]["problem"]
    assert "HIDDEN" not in str(guest.data)
    assert ("HIDDEN" not in str(admin.data)) == hidden_from_admins


async def test_a_patch_mends_such_data_without_reading_or_losing_a_hidden_value():
    opened, id = await reopened(after(email=(str, ...)))
    async with opened as wakeline:

        async def ask(text, **variables):
            return (await wakeline.execute(text, variables, principal=GUEST)).data["entityPatch"]

        for source in ("/key", "/ssn"):
            assert await patch(ask, id, {"op": "copy", "from": source, "path": "/email"})
        assert not await patch(ask, id, {"op": "add", "path": "/email", "value": "a@b"})
        person = await wakeline.entities().get(id)
    assert (person.ssn, person.key.get_secret_value(), person.bank.iban) == ("HIDDEN ssn", "HIDDEN key", "HIDDEN iban")
    assert person.author.password_hash == "HIDDEN hash"


async def test_a_failed_repair_does_not_quote_the_stored_value():
    opened, id = await reopened(after(ssn=(int, Field(exclude=True))))
    async with opened as wakeline:

        async def ask(text, **variables):
            return (await wakeline.execute(text, variables, principal=GUEST)).data["entityPatch"]

        assert await patch(ask, id) == [{"message": "Person.ssn: expected an integer"}]


async def test_a_patch_cannot_rename_a_masked_key_of_a_dict_that_has_become_a_model():
    class Loose(Entity, name="Person"):
        bank: dict[str, str] = {"old": "HIDDEN"}

    person = await EntityRegistry(store := MemoryStore(), [Loose]).register(Loose())
    text = """mutation($id: ID!) {
      entityPatch(lineageId: $id, patch: [{op: "move", from: "/bank/old", path: "/bank/city"}])
      { errors { message } } }"""
    cls = create_model("Person", __base__=Entity, bank=(Bank, ...))
    async with App(entities=[cls]).open(store=store) as wakeline:
        result = await wakeline.execute(text, {"id": person.lineage_id}, principal=GUEST)
    assert "is not shown as it is stored" in result.data["entityPatch"]["errors"][0]["message"]
