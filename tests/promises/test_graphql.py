"""The schema, without its descriptions. core.graphql is what every app has, and typed.graphql what an app adds."""

import re
from pathlib import Path
from typing import Annotated

import graphql
import pytest
from graphql import DangerousChangeType, find_breaking_changes, find_dangerous_changes
from pydantic import BaseModel, create_model

from tests.promises import snapshots
from tests.promises.snapshots import RECORD, Break, hold
from tests.schema import models
from wakeline import App, Entity, Key
from wakeline.resolvers.build_schema import build_schema

HERE = Path(__file__).parent
ROOTS = "Query", "Mutation", "Subscription"
NEW_DEFAULT = DangerousChangeType.ARG_DEFAULT_VALUE_CHANGE, DangerousChangeType.INPUT_FIELD_DEFAULT_VALUE_CHANGE


class JobEdge(BaseModel):
    """Has a name that would be derived."""

    sharp_side: bool


def app_of_every_kind():
    message = create_model("Message", __base__=Entity, sent_to=(Annotated[str, Key], ...), edge=(JobEdge, ...))
    return App(entities=[models.Job, models.Pet, models.Sample, models.Vault, message])


class Bare(graphql.Visitor):
    """Drops descriptions, and defaults of null, which mean nothing."""

    def leave(self, node, *_):
        parts = {key: getattr(node, key) for key in node.keys if key != "description"}
        if isinstance(parts.get("default_value"), graphql.NullValueNode):
            del parts["default_value"]
        return type(node)(**parts)


def definitions(app):
    """By name. Strawberry prints the built-in directive `@oneOf` too, which is left out."""
    document = graphql.visit(graphql.parse(build_schema(app).as_str(), no_location=True), Bare())
    return {each.name.value: each for each in document.definitions if isinstance(each, graphql.TypeDefinitionNode)}


def served():
    """The texts of the two files, as the product would write them now."""
    core, whole = definitions(App()), definitions(app_of_every_kind())
    typed = [each for name, each in sorted(whole.items()) if name not in core]
    for root in map(whole.get, ROOTS):
        known = {field.name.value for field in core[root.name.value].fields}
        fields = tuple(field for field in root.fields if field.name.value not in known)
        typed.append(graphql.ObjectTypeExtensionNode(name=root.name, fields=fields))
    parts = {"core.graphql": [core[name] for name in sorted(core)], "typed.graphql": typed}
    return {name: "\n\n".join(map(graphql.print_ast, nodes)) + "\n" for name, nodes in parts.items()}


def breaks(old, new):
    """graphql-core calls another default only dangerous, and does not look at `@oneOf`."""
    defaults = [change for change in find_dangerous_changes(old, new) if change.type in NEW_DEFAULT]
    narrowed = [
        f"{name} now takes only one of its fields."
        for name, kind in old.type_map.items()
        if getattr(new.type_map.get(name), "is_one_of", False) and not getattr(kind, "is_one_of", False)
    ]
    texts = [change.description for change in find_breaking_changes(old, new) + defaults] + narrowed
    return [Break(subject_of(text), text) for text in texts]


def subject_of(text):
    """Return the `Type.field` that graphql-core's description of a change is about, or else the type."""
    return (re.search(r"\w+\.\w+", text) or re.match(r"(?:Standard scalar )?(\w+)", text))[0].split()[-1]


def names_in(core):
    """Those that a class of an app could have. A root field is named after its class."""
    fields = (name[0].upper() + name[1:] for root in ROOTS for name in core.type_map[root].fields)
    return {*core.type_map, *fields}


def taken_from_apps(names):
    """A class gets a suffix if the core has its name, so a new name in the core would rename someone's type."""
    return [
        Break(name, f"An app's class {name} would lose its name, and be served as {name}Entity")
        for name in sorted(names)
        if f"{name}Entity" in definitions(App(entities=[create_model(name, __base__=Entity)]))
    ]


def hold_schema(folder, texts):
    promised = {name: (folder / name).read_text(encoding="utf-8") for name in texts}
    old, new = (graphql.build_schema("\n".join(each.values())) for each in (promised, texts))
    old_names, new_names = (names_in(graphql.build_schema(each["core.graphql"])) for each in (promised, texts))
    additions = [f"Without it: {each.text}" for each in breaks(new, old)]
    hold(
        {folder / name: text for name, text in texts.items()},
        breaks(old, new) + taken_from_apps(new_names - old_names),
        additions,
    )


def test_the_schema_is_as_promised():
    hold_schema(HERE, served())


SMALL = {
    "core.graphql": """
        type Query { lastSeq: Int!  find(where: Where): ID }
        type Mutation { start(whenBusy: Busy! = ENQUEUE): ID }
        type Subscription { events: ID }
        enum Busy { ENQUEUE REJECT ROLLBACK }
        input Where { id: ID  size: Int = 1 }
    """,
    "typed.graphql": "extend type Query { sentTo: ID }",
}


@pytest.fixture
def folder(tmp_path, monkeypatch, announce):
    """Where `SMALL` has been promised, and additions are recorded."""
    monkeypatch.setattr(snapshots, "RECORDING", True)
    for name, text in SMALL.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def changed(old, new):
    return {name: text.replace(old, new) for name, text in SMALL.items()}


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("lastSeq: Int!", "", "lastSeq"),
        ("lastSeq: Int!", "lastSeq: Int", "lastSeq"),
        ("start(", "start(why: String!, ", "why"),
        ("= ENQUEUE", "= REJECT", "whenBusy"),
        ("= 1", "= 2", "size"),
        ("ROLLBACK", "", "ROLLBACK"),
        ("Where { id: ID  size: Int = 1", "Where @oneOf { id: ID  size: Int", "only one"),
        ("sentTo", "sent_to", "sentTo"),
        ("enum Busy", "type Usage { id: ID } enum Busy", "class Usage would lose its name"),
        ("lastSeq: Int!", "lastSeq: Int!  diff: ID", "class Diff would lose its name"),
    ],
)
def test_a_break_of_the_schema_fails_and_is_not_recorded(folder, old, new, said):
    with pytest.raises(pytest.fail.Exception, match=f"(?s)This breaks.*{said}"):
        hold_schema(folder, changed(old, new))
    assert {name: (folder / name).read_text() for name in SMALL} == SMALL


@pytest.mark.parametrize(
    ("old", "new", "name"),
    [
        ("lastSeq: Int!", "", "Query.lastSeq"),
        ("= ENQUEUE", "= REJECT", "Mutation.start"),
        ("enum Busy", "type Usage { id: ID } enum Busy", "Usage"),
    ],
)
def test_a_break_or_a_new_core_name_is_recorded_if_the_changelog_names_it(folder, announce, old, new, name):
    announce(name)
    hold_schema(folder, changed(old, new))
    assert {name: (folder / name).read_text() for name in SMALL} == changed(old, new)


@pytest.mark.parametrize(
    ("old", "new"),
    [("sentTo: ID", "sentTo: ID  pinned: ID"), ("start(", "start(why: String, "), ("ROLLBACK", "ROLLBACK STEER")],
)
def test_an_addition_to_the_schema_fails_until_it_is_recorded(folder, monkeypatch, old, new):
    with monkeypatch.context() as patch, pytest.raises(pytest.fail.Exception, match=RECORD):
        patch.setattr(snapshots, "RECORDING", False)
        hold_schema(folder, changed(old, new))
    hold_schema(folder, changed(old, new))
    with pytest.raises(pytest.fail.Exception, match="This breaks"):
        hold_schema(folder, SMALL)
