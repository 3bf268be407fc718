from datetime import datetime
from itertools import count
from typing import Annotated, NamedTuple

import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    PlainSerializer,
    RootModel,
    SecretStr,
    computed_field,
    field_serializer,
    field_validator,
    model_serializer,
    model_validator,
)

from wakeline import Entity, Invalid, Key, LimitExceeded
from wakeline.entities.classes.catalog import Catalog
from wakeline.entities.codec.render import render
from wakeline.entities.codec.visibility import Visibility
from wakeline.entities.json_input.build import from_json, from_patch
from wakeline.entities.tracking.encoder import TreeEncoder
from wakeline.entities.values.scalars import MASK
from wakeline.registry.commit.changeset import Cause
from wakeline.registry.commit.commit import commit
from wakeline.registry.edit.json_edits import apply_patch, import_records
from wakeline.registry.registry import view_of

salts = count()
Hashed = Annotated[str, AfterValidator(lambda text: f"h{next(salts)}({text})")]
Masked = Annotated[str, PlainSerializer(lambda text: "****" + text[-2:])]


class Cred(Entity):
    name: str
    token: SecretStr
    active: bool = True


class Card(BaseModel):
    number: Masked
    pin: Hashed = ""
    label: str = ""


class Keys(RootModel[list[SecretStr]]):
    pass


class Login(NamedTuple):
    user: str
    password: SecretStr


class Tagged(BaseModel):
    size: int = 0
    private: str = ""

    @model_serializer
    def tagged(self):
        return {"type": "tagged", "size": self.size}


class Vault(Entity):
    title: Annotated[str, Key] = "v"
    note: str = ""
    number: Masked = ""
    numbers: list[Masked] = []
    at: datetime = datetime(2030, 1, 2, 9, 30)
    password: Hashed = Field(default="", validation_alias="pw")
    earlier: list[Hashed] = []
    by_user: dict[str, Hashed] = {}
    codes: set[Hashed] = set()
    cards: list[Card] = []
    keys: list[SecretStr] = []
    ring: Keys = Keys([])
    login: Login | None = None
    tagged: Tagged = Tagged()
    creds: list[Cred] = []
    main: Cred | None = None
    words: list[str] = []
    log: list[str] = []

    @field_serializer("at")
    def day(self, at):
        return at.date().isoformat()

    @field_serializer("words")
    def in_order(self, words):
        return sorted(words)

    @field_serializer("log")
    def latest(self, log):
        return log[-1:]


def vault():
    return Vault(
        number="4111",
        numbers=["1100", "2200"],
        pw="x",
        earlier=["a", "b"],
        by_user={"ana": "a"},
        codes={"c"},
        cards=[Card(number="5511", pin="1"), Card(number="6622", pin="2")],
        keys=["LEAKED", "GOOD"],
        ring=["r1", "r2"],
        login=("ana", "secret"),
        tagged=Tagged(private="p"),
        creds=[Cred(name="test", token="T-TEST"), Cred(name="prod", token="T-PROD")],
        words=["b", "a"],
        log=["old", "new"],
    )


def operations(*steps):
    def operation(op, *rest):
        names = ("from", "path") if op in ("move", "copy") else ("path", "value")
        return {"op": op, **dict(zip(names, rest, strict=False))}

    return [operation(*step) for step in steps]


def patch(entity, *steps):
    catalog = Catalog(open=True)
    return from_patch(
        TreeEncoder(catalog, validate=False).node(entity), operations(*steps), Visibility.of_code(catalog)
    )


def imported(entity, edit):
    catalog = Catalog(open=True)
    node = TreeEncoder(catalog, validate=False).node(entity)
    data = render(node, Visibility.of_code(catalog))
    edit(data)
    return from_json(type(entity), data, Visibility.of_code(catalog), node)


def revealed(secrets):
    return [secret.get_secret_value() for secret in secrets]


async def test_a_patch_and_an_import_store_only_what_they_change(cold):
    registry = cold(Vault)
    old, view = await registry.register(vault()), view_of(registry)
    await commit(view, [await apply_patch(view, old.lineage_id, operations(("replace", "/note", "a")), None)], Cause())
    new = await cold(Vault).get(old.lineage_id)
    assert new == old.model_copy(update={"note": "a"})
    record = render(TreeEncoder(view.catalog).node(new), view.visibility) | {"note": "b"}
    record["pw"] = record.pop("password")
    await commit(view, [await import_records(view, Vault, [record])], Cause())
    assert await cold(Vault).get(old.lineage_id) == old.model_copy(update={"note": "b"})


def test_only_new_values_are_hashed():
    old = vault()
    new = patch(
        old,
        ("replace", "/password", "y"),
        ("add", "/earlier/0", "a"),
        ("add", "/by_user/bo", "b"),
        ("add", "/codes/-", "d"),
        ("replace", "/cards/1/label", "work"),
    )
    assert [text[text.index("(") :] for text in (new.password, new.earlier[0], new.by_user["bo"])] == [
        "(y)",
        "(a)",
        "(b)",
    ]
    assert (new.earlier[1:], new.by_user["ana"]) == (old.earlier, old.by_user["ana"])
    assert [text[text.index("(") :] for text in new.codes - old.codes] == ["(d)"] and old.codes < new.codes
    assert new.cards == [old.cards[0], old.cards[1].model_copy(update={"label": "work"})]


def test_validators_still_sort_and_derive():
    class Sums(Entity):
        parts: list[int]
        total: int = 0

        @field_validator("parts")
        @classmethod
        def in_order(cls, parts):
            return sorted(parts)

        @model_validator(mode="after")
        def summed(self):
            self.total = sum(self.parts)
            return self

    new = patch(Sums(parts=[2, 3]), ("add", "/parts/-", 1))
    assert (new.parts, new.total) == ([1, 2, 3], 6)


def test_a_patch_inside_a_serialised_value_reaches_the_part_that_was_shown():
    steps = ("remove", "/numbers/0"), ("replace", "/words/0", "c"), ("replace", "/tagged/size", 2)
    new = patch(vault(), *steps)
    assert (new.numbers, new.words, new.tagged) == (["2200"], ["c", "b"], Tagged(size=2, private="p"))


@pytest.mark.parametrize(
    ("steps", "keys"),
    [
        ([("remove", "/keys/0")], ["GOOD"]),
        ([("move", "/keys/0", "/keys/-")], ["GOOD", "LEAKED"]),
        ([("add", "/keys/0", "NEW"), ("remove", "/keys/1")], ["NEW", "GOOD"]),
        ([("copy", "/keys/1", "/keys/0")], ["GOOD", "LEAKED", "GOOD"]),
        ([("test", "/keys/0", MASK), ("replace", "/keys/1", MASK)], ["LEAKED", "GOOD"]),
        ([("replace", "/keys", []), ("move", "/login/1", "/keys/0"), ("replace", "/login", None)], ["secret"]),
    ],
)
def test_a_patch_says_which_secret_is_which(steps, keys):
    assert revealed(patch(vault(), *steps).keys) == keys


def test_secrets_in_root_models_and_named_tuples_are_followed():
    new = patch(vault(), ("remove", "/ring/0"), ("replace", "/login/0", "bo"))
    assert (revealed(new.ring.root), new.login) == (["r2"], ("bo", SecretStr("secret")))


def test_a_child_keeps_its_lineage_and_secret_through_a_patch():
    old = vault()
    test, prod = old.creds
    assert patch(old, ("remove", "/creds/0"), ("replace", "/creds/0/active", False)).creds == [
        prod.model_copy(update={"active": False})
    ]
    new = patch(old, ("move", "/creds/0", "/main"), ("replace", "/creds/0", {"name": "live", "token": MASK}))
    assert (new.main, new.creds) == (test, [prod.model_copy(update={"name": "live"})])


async def test_a_copied_child_is_a_clone_and_the_original_keeps_its_lineage(cold):
    registry = cold(Vault)
    old, view = await registry.register(vault()), view_of(registry)
    steps = ("copy", "/creds/0", "/creds/0"), ("replace", "/creds/1/name", "first"), ("copy", "/creds/1", "/main")
    await commit(view, [await apply_patch(view, old.lineage_id, operations(*steps), None)], Cause())
    new = await cold(Vault).get(old.lineage_id)
    assert new.creds[1:] == [old.creds[0].model_copy(update={"name": "first"}), old.creds[1]]
    assert len({each.lineage_id for each in (*new.creds, new.main)}) == 4
    assert (revealed([new.creds[0].token, new.main.token]), new.main.name) == (["T-TEST"] * 2, "first")


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (("add", "/keys/0", MASK), "this is the mask that hides a secret"),
        (("replace", "/keys", [MASK]), "more than one stored item could be meant"),
        (("copy", "/number", "/note"), '"/number" is not shown as it is stored'),
        (("copy", "/keys/0", "/note"), "Vault.note: expected a string, got a SecretStr"),
        (("add", "/log/-", "x"), "this list is not shown as it is stored"),
        (("copy", "", "/main"), "Operation 0 of the patch fails"),
        (("copy", "/title/0", "/note"), "Operation 0 of the patch fails"),
        (("remove", "/keys/2"), "Operation 0 of the patch fails"),
        (("replace", "", 5), "expected an object, got 5"),
    ],
)
def test_a_patch_that_would_lose_or_reveal_a_value_is_refused(step, message):
    with pytest.raises(Invalid, match=message):
        patch(vault(), step)


def test_a_patch_that_is_too_deep_is_refused():
    deep = []
    for _ in range(5000):
        deep = [deep]
    with pytest.raises(LimitExceeded):
        patch(vault(), ("replace", "/note", deep))


def remove_one_and_edit_the_other(data):
    data["creds"] = [data["creds"][1] | {"active": False}]


@pytest.mark.parametrize(
    ("edit", "where"),
    [
        (lambda data: data["keys"].pop(), r"keys\[0\]"),
        (lambda data: data["numbers"].pop(), r"numbers\[0\]"),
        (remove_one_and_edit_the_other, r"creds\[0\]\.token"),
    ],
)
def test_an_import_refuses_a_mask_that_could_stand_for_several_values(edit, where):
    with pytest.raises(Invalid, match=rf"Vault\.{where}: this is masked or left out, and more than one stored item"):
        imported(vault(), edit)


def test_an_import_keeps_masked_values_that_only_one_item_can_mean():
    def edit(data):
        data["keys"].insert(0, "NEW")
        data["creds"][1]["active"] = False
        data["cards"] = [data["cards"][1] | {"label": "work"}]

    old = vault()
    new = imported(old, edit)
    assert revealed(new.keys) == ["NEW", "LEAKED", "GOOD"]
    assert new.creds == [old.creds[0], old.creds[1].model_copy(update={"active": False})]
    assert new.cards == [old.cards[1].model_copy(update={"label": "work"})]


def test_an_import_does_not_guess_whose_excluded_field_an_item_has():
    class Row(BaseModel):
        name: str
        internal: str = Field(exclude=True)

    class Table(Entity):
        rows: list[Row]

    table = Table(rows=[Row(name="a", internal="1"), Row(name="b", internal="2")])
    with pytest.raises(Invalid, match=r"Table\.rows\[0\]\.internal: this is masked or left out"):
        imported(table, lambda data: data.update(rows=[{"name": "B"}]))


def test_an_entity_whose_computed_field_and_serialiser_raise_can_be_mended():
    class Cart(Entity):
        prices: list[int]
        card: str = "4111"

        @computed_field
        def mean(self) -> float:
            return sum(self.prices) / len(self.prices)

        @field_serializer("card")
        def masked(self, card):
            return card[: self.prices[0]]

    new = patch(Cart(prices=[]), ("add", "/prices/-", 2))
    assert (new.prices, new.card) == ([2], "4111")


async def test_mending_an_entity_that_no_longer_fits_keeps_its_secrets_and_hashes(cold):
    class Before(Entity, name="Account"):
        token: SecretStr
        password: Hashed

    class After(Entity, name="Account"):
        token: SecretStr
        password: Hashed
        email: str

    old, view = await cold(Before).register(Before(token="t", password="x")), view_of(cold(After))
    await commit(view, [await apply_patch(view, old.lineage_id, operations(("add", "/email", "e")), None)], Cause())
    assert dict(await cold(After).get(old.lineage_id)) == dict(old) | {"email": "e"}


async def test_a_mask_in_a_record_with_a_new_key_is_refused(cold):
    with pytest.raises(Invalid, match=r"Record 1: Vault\.keys\[0\]: this is the mask that hides a secret"):
        await import_records(view_of(cold(Vault)), Vault, [{"title": "a"}, {"title": "b", "keys": [MASK]}])
