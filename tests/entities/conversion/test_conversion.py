import base64
import dataclasses
import pickle
from decimal import Decimal
from pathlib import Path
from typing import Annotated
from urllib.parse import unquote

import pydantic
import pytest
from pydantic import (
    AfterValidator,
    Base64Bytes,
    Base64Str,
    BaseModel,
    BeforeValidator,
    Field,
    Json,
    RootModel,
    SecretStr,
    ValidationError,
    create_model,
    field_validator,
    model_validator,
)

from tests.entities.conversion.models import Badge, Card, Hashed, Login, digest, edit_all, set_hashed, set_raw
from tests.entities.conversion.writes import exported, import_one, patch, update
from wakeline import CallableRegistry, ConflictError, Entity, EntityRegistry, Invalid, Key, MemoryStore, merge, tool


async def stored(entity):
    """Return a registry that holds an entity, and a loaded copy of the entity."""
    registry = EntityRegistry(MemoryStore(), [type(entity)])
    await registry.register(entity)
    return registry, await registry.get(entity.lineage_id)


async def saved(registry, entity):
    return await registry.get((await registry.register(entity)).lineage_id)


def doc(**fields):
    return create_model("Doc", __base__=Entity, key=(Annotated[str, Key], "k"), **fields)


async def test_an_assignment_is_converted_in_the_store_and_in_the_object():
    registry = EntityRegistry(MemoryStore(), [Login])
    login = Login(password="a")
    login.password = "b"
    await registry.register(login)
    login.password = "c"
    login.password = "d"
    login.by_hash["e"] = 1
    await registry.register(login)
    login.password = "hash(d)"
    login.by_hash["f"] = 2
    await registry.register(login)
    assert [each.password for each in await registry.history(login.lineage_id)] == ["hash(b)", "hash(d)", "hash(d)"]
    assert login.by_hash == {"hash(e)": 1, "hash(f)": 2}


async def test_a_model_that_is_put_in_is_converted_once_however_it_was_made():
    class Gold(Card):
        code: Hashed

    registry, login = await stored(Login(cards=[Card(pin="a")]))
    edited, gold = Card(pin="x"), Gold(pin="f", code="x")
    edited.pin, gold.code = "c", "g"
    copied = login.cards[0].model_copy(update={"pin": "d"})
    login.cards += [Card(pin="b"), edited, copied, Card.model_construct(pin="e"), gold]
    login = await saved(registry, login)
    assert [card.pin for card in login.cards] == list(map(digest, "abcdef"))
    assert login.cards[-1].code == "hash(g)"


async def test_a_dataclass_is_converted_although_its_constructor_does_not_validate():
    registry, login = await stored(Login(badge=Badge("a")))
    assert login.badge.code == "hash(a)"
    login.badge = dataclasses.replace(login.badge)
    login.note = "edited"
    assert (await saved(registry, login)).badge.code == "hash(a)"


@dataclasses.dataclass(slots=True)
class Slotted:
    code: Hashed


@pydantic.dataclasses.dataclass(slots=True)
class ValidatedSlotted:
    code: Hashed


@dataclasses.dataclass
class Prepared:
    code: str

    def __post_init__(self):
        self.code = digest(self.code)


@pytest.mark.parametrize("cls", [Slotted, ValidatedSlotted, Prepared])
async def test_other_kinds_of_dataclass_are_converted_once(cls):
    registry, entity = await stored(doc(parts=list[cls])(parts=[{"code": "a"}, {"code": "x"}]))
    entity.parts[1].code = "b"
    entity.parts.append(cls("c"))
    assert [part.code for part in (await saved(registry, entity)).parts] == list(map(digest, "abc"))


async def test_a_root_model_is_converted_once():
    registry, entity = await stored(doc(codes=RootModel[list[Hashed]])(codes=["a"]))
    entity.codes.root.append("b")
    await registry.register(entity)
    await patch(registry, entity, {"op": "add", "path": "/codes/-", "value": "c"})
    assert (await registry.get(entity.lineage_id)).codes.root == list(map(digest, "abc"))


async def test_an_edit_that_waits_survives_pickling():
    login = Login(password="a", cards=[Card(pin="b")])
    login.password, login.cards[0].pin = "c", "d"
    _, login = await stored(pickle.loads(pickle.dumps(login)))
    assert (login.password, login.cards[0].pin) == ("hash(c)", "hash(d)")


async def test_a_copied_value_is_converted_only_if_that_validator_has_not_converted_it():
    registry, ann = await stored(Login(password="aa", note="plain"))
    bob = await registry.register(Login(name="bob", password="bb"))
    ann.earlier += [ann.password, ann.note]
    ann.password = (await registry.get(bob.lineage_id)).password
    ann = await saved(registry, ann)
    assert (ann.password, ann.earlier) == ("hash(bb)", ["hash(aa)", "hash(plain)"])

    moves = [("/password", "/earlier/0"), ("/note", "/password")]
    await patch(registry, ann, *({"op": "copy", "from": source, "path": path} for source, path in moves))
    ann = await registry.get(ann.lineage_id)
    assert (ann.password, ann.earlier[0]) == ("hash(plain)", "hash(bb)")


@pytest.mark.parametrize("isolation", [None, "process"])
async def test_a_tool_converts_its_edits_once(isolation):
    registry, login = await stored(Login(password="aa", cards=[Card(pin="p1")]))
    tools = CallableRegistry([tool(edit_all, isolation=isolation)], entities=registry)
    assert (await tools.execute("edit_all", login="ann", raw="bb", hashed="cc")).error is None
    login = await registry.get(login.lineage_id)
    assert (login.password, login.earlier) == ("hash(bb)", ["hash(aa)", "hash(cc)"])
    assert [card.pin for card in login.cards] == ["hash(p2)", "hash(p3)"]


@pytest.mark.parametrize("function", [set_raw, set_hashed])
async def test_a_referenced_value_is_converted_unless_it_was_already(function):
    registry, login = await stored(Login(note="plain", cards=[Card(pin="p1")]))
    tools = CallableRegistry([function], entities=registry)
    for path, expected in (("cards[0].pin", "hash(p1)"), ("note", "hash(plain)")):
        await tools.execute(function.__name__, login="ann", text=f"@{login.lineage_id}.{path}")
        assert (await registry.get(login.lineage_id)).password == expected


async def test_a_conversion_that_would_settle_is_not_repeated_either():
    registry, link = await stored(doc(url=Annotated[str, AfterValidator(unquote)], n=(int, 0))(url="100%2525"))
    link.n = 1
    await registry.register(link)
    await update(registry, link, n=2)
    assert (await registry.get(link.lineage_id)).url == "100%25"


async def test_new_input_that_equals_another_stored_item_is_converted():
    cents = Annotated[int, AfterValidator(lambda euros: euros * 100)]
    registry, prices = await stored(doc(all=list[cents], named=dict[str, cents])(all=[1], named={"a": 1, "b": 2}))
    prices.all.append(100)
    prices.named["a"] = 200
    prices = await saved(registry, prices)
    assert (prices.all, prices.named) == ([100, 10_000], {"a": 20_000, "b": 200})


@pytest.mark.parametrize(
    ("validator", "given", "expected"),
    [
        (AfterValidator(sorted), ["c", "a"], ["a", "b", "c"]),
        (AfterValidator(lambda items: items[-2:]), ["c", "a"], ["a", "b"]),
        (AfterValidator(lambda items: list(map(digest, items))), ["c"], ["hash(c)", "hash(b)"]),
        (BeforeValidator(lambda text: text.split(",")), "c,a", ["c", "a", "b"]),
    ],
)
async def test_a_validator_of_a_whole_list_sees_a_new_item_and_converts_no_old_one(validator, given, expected):
    registry, entity = await stored(doc(tags=Annotated[list[str], validator])(tags=given))
    entity.tags.append("b")
    assert (await saved(registry, entity)).tags == expected


async def test_a_validator_of_a_whole_plain_model_converts_no_untouched_field():
    note = create_model("Note", text=str, hits=(int, 0))
    signed = Annotated[note, AfterValidator(lambda given: given.model_copy(update={"text": digest(given.text)}))]
    registry, entity = await stored(doc(note=signed)(note={"text": "a"}))
    entity.note.hits = 1
    entity = await saved(registry, entity)
    assert entity.note.text == "hash(a)"
    entity.note.text = "b"
    assert (await saved(registry, entity)).note.text == "hash(b)"


async def test_validate_assignment_converts_at_once_and_only_what_is_new():
    class Strict(Login, validate_assignment=True):
        pass

    registry, login = await stored(Strict(password="a", earlier=["b"]))
    login.password = login.password
    login.earlier = [*login.earlier, "c"]
    assert login.earlier == ["hash(b)", "hash(c)"]
    with pytest.raises(ValidationError, match="at most 7"):
        login.password = "far too long"
    login.earlier.append("d")
    login = await saved(registry, login)
    assert (login.password, login.earlier) == ("hash(a)", ["hash(b)", "hash(c)", "hash(d)"])


async def test_a_default_is_converted_only_if_it_is_not_of_its_fields_type():
    price = Annotated[Decimal, AfterValidator(lambda amount: round(amount, 2))]
    _, entity = await stored(doc(password=(Hashed, "none"), price=(price, 0))())
    assert (entity.password, str(entity.price)) == ("none", "0.00")


async def test_loading_a_path_does_not_convert_it():
    registry, entity = await stored(doc(paths=list[Annotated[Path, AfterValidator(lambda p: "home" / p)]])(paths=["a"]))
    entity.paths.append(Path("b"))
    assert (await saved(registry, entity)).paths == [Path("home/a"), Path("home/b")]


async def test_a_secret_is_converted_once():
    secret = Annotated[SecretStr, AfterValidator(lambda given: SecretStr(digest(given.get_secret_value())))]
    registry, entity = await stored(doc(now=secret, old=(list[secret], []))(now="aa"))
    entity.old.append(entity.now)
    entity.now = SecretStr("bb")
    entity = await saved(registry, entity)
    await import_one(registry, type(entity), await exported(registry, entity))
    entity = await registry.get(entity.lineage_id)
    assert [each.get_secret_value() for each in (entity.now, *entity.old)] == ["hash(bb)", "hash(aa)"]


async def test_a_field_that_becomes_a_secret_is_not_converted_again():
    secret = Annotated[SecretStr, AfterValidator(lambda given: SecretStr(digest(given.get_secret_value())))]
    store, old = MemoryStore(), doc(password=Hashed)(password="a")
    await EntityRegistry(store, [type(old)]).register(old)
    new = await EntityRegistry(store, [doc(password=secret)]).get(old.lineage_id)
    assert new.password.get_secret_value() == "hash(a)"


async def test_a_copied_value_is_known_after_its_entity_is_gone_and_many_others_were_read():
    registry, login = await stored(Login())
    login.earlier += [Login(password=str(number)).password for number in range(1000)]
    assert (await saved(registry, login)).earlier == list(map(digest, range(1000)))


class Item(Entity):
    cents: Annotated[int, AfterValidator(lambda euros: euros * 100)]


class Account(Entity):
    key: Annotated[str, Key] = "k"
    password: str
    url: str = ""
    items: list[Item] = []
    total: int = 0

    @model_validator(mode="after")
    def complete(self):
        self.password = digest(self.password)
        self.total = sum(item.cents for item in self.items)
        assert self.total < 1000, "costs too much"
        return self


async def test_a_model_validator_derives_and_checks_each_time_but_converts_once():
    def touch(account: Account) -> Account:
        account.items[0].cents = 3
        return account

    registry, account = await stored(Account(password="a", items=[Item(cents=1)]))
    await CallableRegistry([touch], entities=registry).execute("touch", account="k")
    assert (await registry.get(account.lineage_id)).total == 300
    await patch(registry, account, {"op": "add", "path": "/items/-", "value": {"cents": 2}})
    account = await registry.get(account.lineage_id)
    assert (account.password, account.total) == ("hash(a)", 500)
    account.password = "b"
    assert (await saved(registry, account)).password == "hash(b)"
    account.items[0].cents = 9
    with pytest.raises(Invalid, match="costs too much"):
        await registry.register(account)


@pytest.mark.parametrize("mode", ["before", "after"])
async def test_a_model_validator_of_a_plain_model_leaves_a_stored_value_alone(mode):
    def convert(cls, data):
        return {**data, "url": unquote(data["url"])}

    def convert_self(self):
        self.url = unquote(self.url)
        return self

    method = model_validator(mode=mode)(classmethod(convert) if mode == "before" else convert_self)
    link = create_model("Link", __validators__={"convert": method}, url=str, hits=(int, 0))
    registry, entity = await stored(doc(link=link)(link={"url": "100%2525"}))
    entity.link.hits = 1
    entity = await saved(registry, entity)
    assert entity.link.url == "100%25"
    entity.link.url = "5%2525"
    assert (await saved(registry, entity)).link.url == "5%25"


async def test_a_validator_that_reads_other_fields_runs_when_they_change():
    class Post(Entity):
        title: str
        slug: str = Field("", validate_default=True)
        password: str
        limit: int

        @field_validator("slug")
        @classmethod
        def from_title(cls, _, info):
            return info.data["title"].lower()

        @field_validator("password")
        @classmethod
        def salted(cls, text, info):
            assert "(" not in text, "has a bracket"
            return digest(info.data["title"] + text)

        @field_validator("limit")
        @classmethod
        def fits(cls, limit, info):
            assert len(info.data["title"]) <= limit, "the title is too long"
            return abs(limit)

    registry, post = await stored(Post(title="A", password="x", limit=3))
    post.title = "B"
    post = await saved(registry, post)
    assert (post.slug, post.password) == ("b", "hash(Ax)")
    post.title = "Long"
    with pytest.raises(Invalid, match="the title is too long"):
        await registry.register(post)


async def test_a_check_that_converts_nothing_applies_to_stored_values_too():
    banned = set()

    def allowed(name):
        if name in banned:
            raise ValueError("is banned")
        return name

    checked = Annotated[str, AfterValidator(allowed)]
    store, entity = MemoryStore(), doc(name=checked, n=(int, 0))(name="x")
    registry = EntityRegistry(store, [type(entity)])
    await registry.register(entity)
    banned.add("x")
    entity.n = 1
    with pytest.raises(Invalid, match="name: is banned"):
        await registry.register(entity)
    with pytest.raises(Invalid, match="name: is banned"):
        await EntityRegistry(store, [doc(name=checked)]).get(entity.lineage_id)


async def test_merged_lists_and_texts_are_checked_and_not_converted():
    def few(tags):
        assert len(tags) <= 3, "has too many tags"
        return sorted(tags)

    text = Annotated[str, AfterValidator(lambda text: text + "!\n")]
    cls = doc(tags=Annotated[list[Hashed], AfterValidator(few)], text=text)
    registry, base = await stored(cls(tags=["a"], text="1\n2\n3\n4\n"))
    sides = [base.model_copy(deep=True) for _ in range(3)]
    for side, tag in zip(sides, "bcd", strict=True):
        side.tags.append(tag)
    sides[0].text, sides[1].text = "one\n2\n3\n4\n", "1\n2\n3\nfour\n"
    expected = (["hash(a)", "hash(b)", "hash(c)"], "one\n2\n3\nfour\n!\n")
    merged = merge(base, sides[0], sides[1]).entity
    _, merged = await stored(merged)
    assert (sorted(merged.tags), merged.text) == expected
    await registry.register(sides[0])
    merged = await saved(registry, sides[1])
    assert (sorted(merged.tags), merged.text) == expected
    with pytest.raises(ConflictError, match="has too many tags"):
        await registry.register(sides[2])


@pytest.mark.parametrize("validate_assignment", [False, True])
async def test_json_and_base64_fields_are_assigned_decoded(validate_assignment):
    settings = {"validate_assignment": validate_assignment}
    cls = doc(__cls_kwargs__=settings, data=Json[dict[str, int]], blob=Base64Bytes, text=Base64Str)
    registry, entity = await stored(cls(data='{"a": 1}', blob=base64.b64encode(b"{}"), text="aGk="))
    assert (entity.data, entity.blob, entity.text) == ({"a": 1}, b"{}", "hi")
    entity.data, entity.blob, entity.text = {"b": 2}, b"test", "test"
    await registry.register(entity)
    await patch(registry, entity, {"op": "add", "path": "/data/c", "value": 3})
    await import_one(registry, cls, await exported(registry, entity) | {"key": "copy"})
    for each in await registry.of_type(cls):
        assert (each.data, each.blob, each.text) == ({"b": 2, "c": 3}, b"test", "test")
    await update(registry, entity, data='{"d": 4}', blob="aGk=", text="aGk=")
    entity = await registry.get(entity.lineage_id)
    assert (entity.data, entity.blob, entity.text) == ({"d": 4}, b"hi", "hi")
    with pytest.raises(Invalid, match="integer"):
        await registry.register(entity.model_copy(update={"data": {"e": "x"}}))


class Money(BaseModel, frozen=True):
    amount: int


class Stamp(BaseModel):
    code: int = Field(0, frozen=True)


class Invoice(Entity):
    key: Annotated[str, Key] = "k"
    lines: list[int] = Field([], frozen=True)
    note: str = ""
    price: Money = Money(amount=1)
    stamp: Stamp = Stamp()


class Receipt(Entity, frozen=True):
    key: Annotated[str, Key] = "k"
    lines: list[int] = []


@pytest.mark.parametrize("cls", [Invoice, Receipt])
async def test_no_path_changes_a_frozen_field_or_class(cls):
    registry, entity = await stored(cls(lines=[1]))
    in_place = entity.model_copy(deep=True)
    in_place.lines.append(2)
    for write in (
        lambda: registry.register(in_place),
        lambda: registry.register(entity.model_copy(update={"lines": []})),
        lambda: patch(registry, entity, {"op": "remove", "path": "/lines/0"}),
        lambda: update(registry, entity, lines=[2]),
        lambda: import_one(registry, cls, {"key": "k", "lines": [2]}),
        lambda: import_one(registry, cls, {"key": "k"}, replace=True),
    ):
        with pytest.raises(Invalid, match=r"lines: .* is frozen"):
            await write()
    await import_one(registry, cls, await exported(registry, entity))
    assert len(await registry.history(entity.lineage_id)) == 1


async def test_a_frozen_plain_model_can_be_replaced_but_not_patched():
    registry, invoice = await stored(Invoice())
    for path in ("/price/amount", "/stamp/code"):
        with pytest.raises(Invalid, match=r"frozen\. Replace the whole"):
            await patch(registry, invoice, {"op": "replace", "path": path, "value": 2})
    await patch(registry, invoice, {"op": "replace", "path": "/price", "value": {"amount": 2}})
    assert (await registry.get(invoice.lineage_id)).price.amount == 2
