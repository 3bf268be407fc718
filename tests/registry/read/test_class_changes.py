import dataclasses
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Generic, NamedTuple, TypeVar
from uuid import UUID, uuid4, uuid5

import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    FutureDate,
    FutureDatetime,
    RootModel,
    create_model,
    model_validator,
)
from typing_extensions import TypedDict

from wakeline import DefinitionError, Entity, EntityRegistry, Invalid, MemoryStore
from wakeline.registry.commit.changeset import Cause
from wakeline.registry.commit.commit import commit
from wakeline.registry.edit.json_edits import apply_patch
from wakeline.registry.registry import view_of

Hashed = Annotated[str, AfterValidator(lambda text: f"hash({text})")]
NOTE = (str, "")


def doc(version=1, **fields):
    return create_model("Doc", __base__=Entity, __cls_kwargs__={"version": version}, **fields)


def model(name="Part", **fields):
    return create_model(name, __config__={"frozen": True}, **fields)


async def reopened(entity, cls):
    """Store an entity, and return a registry on the same store that knows `cls` in place of the entity's class."""
    store = MemoryStore()
    await EntityRegistry(store, [type(entity)]).register(entity)
    return EntityRegistry(store, [cls])


async def read_as(entity, cls):
    return await (await reopened(entity, cls)).get(entity.lineage_id)


HOLDERS = {
    "model": lambda name: model(**{name: NOTE}),
    "dataclass": lambda name: dataclasses.make_dataclass("Part", [(name, str, "")]),
    "typed dict": lambda name: TypedDict("Part", {name: str}, total=False),
    "renamed class": lambda name: model(name.title(), **{name: NOTE}),
}


@pytest.mark.parametrize("holder", HOLDERS.values(), ids=HOLDERS)
async def test_a_field_that_is_renamed_inside_a_value_is_refused_until_an_upgrade_moves_it(holder):
    old = doc(places=dict[str, list[holder("town") | None]])(places={"home": [None, {"town": "Oslo"}]})
    places = dict[str, list[holder("city") | None]]
    with pytest.raises(Invalid, match=r"Doc.places.home\[1\].town: is stored, but the class has city instead"):
        await read_as(old, doc(places=places))

    new = doc(2, places=places)
    new.upgrade(from_version=1)(lambda data: {"places": {"home": [{"city": data["places"]["home"][1]["town"]}]}})
    assert (await read_as(old.clone(), new)).model_dump() == {"places": {"home": [{"city": "Oslo"}]}}


@pytest.mark.parametrize(
    ("hold", "value"),
    [(lambda cls: set[cls], lambda part: {part}), (lambda cls: dict[cls, int], lambda part: {part: 1})],
)
async def test_a_model_in_a_set_or_a_key_may_gain_a_field_but_not_lose_one_to_renaming(hold, value):
    before, grown, renamed = model(town=Hashed), model(town=Hashed, note=NOTE), model(city=NOTE)
    old = doc(value=hold(before))(value=value(before(town="Oslo")))
    assert (await read_as(old, doc(value=hold(grown)))).value == value(grown(town="Oslo"))
    with pytest.raises(Invalid, match="town: is stored, but the class has city instead"):
        await read_as(old.clone(), doc(value=hold(renamed)))


async def test_a_subclass_that_is_gone_does_not_silently_become_its_base():
    base = model(width=(int, 1))
    wide = create_model("Wide", __base__=base, extra=int)
    with pytest.raises(Invalid, match=r"Doc.size.extra: is stored, but Part has no such field"):
        await read_as(doc(size=base)(size=wide(extra=2)), doc(size=model(width=(int, 1))))


@pytest.mark.parametrize("upgrade", [None, lambda data: data])
async def test_a_raised_version_does_not_excuse_a_renaming_that_no_upgrade_handles(upgrade):
    new = doc(2, text=NOTE)
    if upgrade:
        new.upgrade(from_version=1)(upgrade)
    with pytest.raises(Invalid, match=r"Doc.body: is stored, but the class has text instead. Convert or drop it in"):
        await read_as(doc(body=str)(body="Call back"), new)


async def test_an_upgrade_can_drop_a_field_and_an_alias_can_rename_one():
    old, new = doc(body=str), doc(2, text=NOTE)
    new.upgrade(from_version=1)(lambda data: {})
    assert (await read_as(old(body="Hi"), new)).text == ""
    assert (await read_as(old(body="Hi"), doc(text=(str, Field("", validation_alias="body"))))).text == "Hi"


class Pair(NamedTuple):
    secret: Hashed


@dataclasses.dataclass
class Data:
    secret: Hashed


@pytest.mark.parametrize(
    ("annotation", "given"),
    [
        (Hashed, "x"),
        (Annotated[int, BeforeValidator(lambda euros: euros * 100)], 2),
        (Annotated[list[str], AfterValidator(lambda items: [*items, "seen"])], []),
        (Annotated[Path, AfterValidator(lambda path: "home" / path)], "x"),
        (dict[str, tuple[Hashed, ...]], {"a": ["x"]}),
        (frozenset[Hashed], ["x"]),
        (list[model(secret=Hashed)], [{"secret": "x"}]),
        (RootModel[list[Hashed]], ["x"]),
        (Pair, ["x"]),
        (Data, {"secret": "x"}),
    ],
)
async def test_a_new_field_does_not_put_stored_values_through_their_validators_again(annotation, given):
    old = doc(value=annotation)(value=given)
    registry = await reopened(old, doc(value=annotation, note=NOTE))
    new = await registry.get(old.lineage_id)
    assert new.value == old.value
    new.note = "edited"
    await registry.register(new)
    assert (await registry.get(old.lineage_id)).value == old.value


async def test_a_value_that_an_upgrade_moves_is_not_hashed_again():
    new = doc(2, login=model(password=Hashed, user=Annotated[str, AfterValidator(str.lower)]))
    new.upgrade(from_version=1)(lambda data: {"login": {"password": data["pw"], "user": "ANN"}})
    loaded = await read_as(doc(pw=Hashed)(pw="x"), new)
    assert loaded.model_dump() == {"login": {"password": "hash(x)", "user": "ANN"}}


@pytest.mark.parametrize("name", ["Part", "Child"])
async def test_a_value_that_becomes_a_child_is_not_hashed_again(name):
    child = create_model(name, __base__=Entity, secret=Hashed)
    old = doc(parts=list[model(secret=Hashed)])(parts=[{"secret": "x"}])
    assert (await read_as(old, doc(parts=list[child]))).model_dump() == {"parts": [{"secret": "hash(x)"}]}


async def test_a_stored_value_is_converted_only_if_its_type_shows_that_it_never_was():
    old = doc(price=str, name=str, cents=str)(price="1.50", name="ANN", cents="2")
    cents = Annotated[int, AfterValidator(lambda euros: euros * 100)]
    new = await read_as(old, doc(price=Decimal, name=Annotated[str, AfterValidator(str.lower)], cents=cents))
    assert new.model_dump() == {"price": Decimal("1.50"), "name": "ANN", "cents": 200}


async def test_a_validator_that_crashes_on_stored_data_is_named():
    with pytest.raises(Invalid, match=r"no longer fits its class: Doc: a validator failed with AttributeError"):
        await read_as(doc(n=int)(n=1), doc(n=Annotated[str, BeforeValidator(lambda text: text.strip())]))


async def test_an_assigned_value_is_hashed_once_if_the_class_validates_assignment():
    class Login(Entity, validate_assignment=True):
        password: Hashed

    registry = EntityRegistry(MemoryStore(), [Login])
    login = await registry.register(Login(password="x"))
    login.password = "y"
    await registry.register(login)
    assert [each.password for each in await registry.history(login.lineage_id)] == ["hash(x)", "hash(y)"]


async def test_a_future_date_that_has_passed_stays_readable_and_editable_under_the_other_rules():
    then = datetime(2001, 1, 1, tzinfo=UTC)

    class Step(BaseModel):
        due: FutureDate
        note: str = ""

    class Task(Entity, name="Doc"):
        due: FutureDatetime
        step: Step
        hours: int = 0
        days: int = 0

        @model_validator(mode="after")
        def short(self):
            assert self.hours < 10, "takes too long"
            return self

    old = doc(due=datetime, step=model("Step", due=date))(due=then, step={"due": then.date()})
    registry = await reopened(old, Task)
    task, other = await registry.get(old.lineage_id), await registry.get(old.lineage_id)
    task.hours, other.days = 1, 2
    await registry.register(task)
    await registry.register(other)
    view, patch = view_of(registry), [{"op": "replace", "path": "/step/note", "value": "late"}]
    await commit(view, [await apply_patch(view, old.lineage_id, patch, None)], Cause())
    task = await registry.register((await registry.get(old.lineage_id)).clone())
    assert (task.due, task.step.due, task.step.note, task.hours, task.days) == (then, then.date(), "late", 1, 2)

    for update, message in (({"hours": 10}, "takes too long"), ({"due": then + timedelta(1)}, "due: .* future")):
        with pytest.raises(Invalid, match=message):
            await registry.register(task.model_copy(update=update))
    with pytest.raises(Invalid, match=r"step.due: .* future"):
        await apply_patch(view, old.lineage_id, [{"op": "replace", "path": "/step/due", "value": "2002-02-02"}], None)
    with pytest.raises(ValueError, match="future"):
        Step(due=then.date())


@pytest.mark.parametrize(
    ("annotation", "factory"), [(UUID, uuid4), (datetime, datetime.now), (date, date.today), (str, lambda: uuid4().hex)]
)
async def test_a_new_field_whose_default_varies_asks_for_an_upgrade(annotation, factory):
    field = annotation, Field(default_factory=factory)
    old = doc(part=model())(part={})
    with pytest.raises(Invalid, match=r"Doc.made: would get another value on each read.* Declare class Doc\("):
        await read_as(old, doc(part=model(), made=field))
    with pytest.raises(Invalid, match=r"Doc.part.made: would get another value on each read"):
        await read_as(old.clone(), doc(part=model(made=field)))


async def test_an_upgrade_has_to_give_the_same_value_each_time_and_then_old_commits_can_be_undone():
    store, old = MemoryStore(), doc(name=str, n=(int, 0))
    entity = await EntityRegistry(store, [old]).register(old(name="a"))
    entity.n = 1
    await EntityRegistry(store, [old]).register(entity)

    def upgrading(token):
        cls = doc(
            2, name=str, n=int, token=(UUID, Field(default_factory=uuid4)), tags=(list, Field(default_factory=list))
        )
        cls.upgrade(from_version=1)(lambda data: data | {"token": token(data)})
        return EntityRegistry(store, [cls])

    with pytest.raises(Invalid, match=r"Doc.token: would get another value on each read"):
        await upgrading(lambda data: uuid4()).get(entity.lineage_id)
    registry = upgrading(lambda data: uuid5(UUID(int=0), data["name"]))
    (edit,) = await registry.commits(limit=1)
    assert [change.path for change in await registry.changes_of(edit)] == ["/n"]
    assert (await registry.revert(edit)).ok and (await registry.get(entity.lineage_id)).n == 0


async def test_a_child_whose_class_is_gone_can_be_dropped_or_replaced_but_not_passed_on():
    old = doc(parts=list[create_model("Child", __base__=Entity, n=int)], note=NOTE)(parts=[{"n": 1}], note="kept")
    assert (await read_as(old, doc(note=NOTE))).note == "kept"

    parts = list[create_model("Other", __base__=Entity, n=int)]
    careless, careful = doc(2, parts=parts), doc(2, parts=parts)
    careless.upgrade(from_version=1)(lambda data: data)
    careful.upgrade(from_version=1)(lambda data: {"parts": [dict(part) for part in data["parts"]]})
    for cls in (doc(parts=parts), careless):
        with pytest.raises(Invalid, match=r"^Child is stored but is not one of the app's classes"):
            await read_as(old.clone(), cls)
    registry = await reopened(old := old.clone(), careful)
    new = await registry.get(old.lineage_id)
    new.parts[0].n += 1
    await registry.register(new)
    assert (await registry.get(new.parts[0].lineage_id)).n == 2


async def test_a_class_and_its_subclasses_share_one_sequence_of_versions():
    base = create_model("Base", __base__=Entity, __cls_kwargs__={"version": 2}, price=int)
    with pytest.raises(DefinitionError, match="Doc has version=2, but its base Base is at 2"):
        create_model("Doc", __base__=base, __cls_kwargs__={"version": 2})
    new = create_model("Doc", __base__=base, gross=int)
    base.upgrade(from_version=1)(lambda data: data | {"price": data["price"] * 100})
    new.upgrade(from_version=1)(lambda data: data | {"gross": data["price"] + 1})
    assert (await read_as(doc(price=int)(price=5), new)).model_dump() == {"price": 500, "gross": 501}


async def test_a_generic_class_keeps_its_stored_name_in_each_form():
    T = TypeVar("T")

    class Box(Entity, Generic[T]):
        value: T

    class Crate(Entity, Generic[T], name="Box"):
        value: T

    assert (await read_as(Box[int](value=1), Crate[int])).value == 1
