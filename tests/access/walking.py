"""Operations made from the served schema, so that a new field is called without anyone remembering to."""

import itertools

import graphql
from graphql import get_named_type, is_abstract_type, is_leaf_type, is_required_argument

from tests.access.shop import PRIVATE, order
from tests.resolvers.history.bank import call, draft, edit, mutate, run

SPOKEN = "whispered"
"""Planted in Alice's threads and on her branch."""
LEFT_OUT = {"first", "after", "last", "before", "where", "orderBy", "idempotencyKey", "onConflict", "dryRun"}
LEFT_OUT |= {"context", "detach", "version", "mode", "parameters", "role", "whenBusy", "reason", "draft"}
LEFT_OUT |= {"includeLatest", "replace", "since", "until"}
"""Optional arguments that name nothing of anyone's."""
_DEPTH = 3
_codes = (f"new-{number}" for number in itertools.count())


async def plant(alice):
    """Give Alice one of everything, and return a value for each argument, by its name or as `field.argument`."""
    made = await order(alice, "A-1", "alice", note=PRIVATE, items=[{"label": PRIVATE}])
    lineage, attach = made["lineage"], [{"handle": "it", "lineageId": made["lineage"]}]
    created = [await mutate(alice, "threadCreate", "thread { id }", agent="teller", title=SPOKEN, attach=attach)]
    created.append(await mutate(alice, "threadCreate", "thread { id }", agent="teller", title=SPOKEN))
    thread, busy = (each["thread"]["id"] for each in created)
    turn = await run(alice, thread, call("annotate", order="@it", note=f"{PRIVATE} 2") + call("echo", text=SPOKEN))
    waiting = await run(alice, busy, call("amend", order="A-1", note=SPOKEN))
    _, branch = await draft(alice)
    await edit(alice, lineage, branch, code=SPOKEN)
    fields = "commits { id toolExecution { id outputs { ecsId } } }"
    (commit,) = (await alice.one(f"query($id: ID!) {{ turn(id: $id) {{ {fields} }} }}", id=turn["id"]))["commits"]
    ids = {
        "lineage": lineage,
        "item": made["child"],
        "thread": thread,
        "turn": turn["id"],
        "stepExecution": turn["steps"]["nodes"][0]["id"],
        "toolExecution": commit["toolExecution"]["id"],
        "approval": waiting["pendingApprovals"][0]["id"],
        "commit": commit["id"],
        "branch": branch,
    }
    values = {f"{name}Id": id for name, id in ids.items()} | {f"{name}.id": id for name, id in ids.items()}
    values |= dict.fromkeys(["ecsId", "to", "baseVersion"], commit["toolExecution"]["outputs"][0]["ecsId"])
    values |= dict.fromkeys(["title", "text", "message", "note", "label"], "changed")
    return values | {
        "lineageChanged.id": lineage,
        "attachedTo": lineage,
        "from": made["version"],
        "threadCreate.id": thread,
        "turnCancel.turnId": waiting["id"],
        "itemUpdate.lineageId": made["child"],
        "type": "Order",
        "key": "A-1",
        "author": "alice",
        "agent": "teller",
        "reference": f"@{lineage}.note",
        "attach": attach,
        "patch": [{"op": "replace", "path": "/note", "value": "changed"}],
        "records": [{"code": "A-1", "owner": "bob"}],
        "threadSetState.data": {"changed": True},
        "config": {"instructions": "changed"},
        "name": "annotate",
        "arguments": {"order": "A-1", "note": "changed"},
        "groupBy": ["USER", "AGENT", "MODEL", "DAY"],
        "approve": True,
        "wait": True,
    }


class Operation:
    """One field of a root type, with every argument as a variable and all that it leads to selected."""

    def __init__(self, schema, kind, name):
        self.kind, self.name, self._schema, self._fragments = kind, name, schema, {}
        self._field = schema.get_root_type(graphql.OperationType(kind)).fields[name]
        arguments = self._field.args.items()
        kinds = {n: a.type if is_required_argument(a) else graphql.get_nullable_type(a.type) for n, a in arguments}
        declared, given = (
            ", ".join(each) for each in ([f"${n}: {kinds[n]}" for n in kinds], [f"{n}: ${n}" for n in kinds])
        )
        body = f"{name}{given and f'({given})'} {self._selection(self._field.type, _DEPTH)}"
        self.text = f"{kind} {declared and f'({declared})'} {{ {body} }} {' '.join(self._fragments.values())}"

    def variants(self, values, user):
        """The variables of each call: the required ones with each optional one in turn, also on Alice's branch."""
        required = [name for name, argument in self._field.args.items() if is_required_argument(argument)]
        optional = [name for name in self._field.args if name not in {*required, *LEFT_OUT, "branchId", "wait"}]
        extras = [[], *([name, "type"] if name == "key" else [name] for name in optional)]
        extras += [[*each, "branchId"] for each in extras if "branchId" in self._field.args.keys() - required]
        for extra in extras:
            names = [name for name in (*required, *extra, "wait") if name in self._field.args]
            yield {name: self._value(name, values, user) for name in names}

    def _value(self, name, values, user):
        for key in (f"{self.name}.{name}", name):
            if key in values:
                return values[key]
        new = {"code": next(_codes), "owner": user}
        if name == "data":
            return new
        if name == "input":
            fields = get_named_type(self._field.args[name].type).fields
            changed = {key: values[key] for key in ("note", "label") if key in fields}
            return changed | (new if self.name.endswith("Create") else {})
        raise AssertionError(f"{self.name} takes {name}. Give that a value in plant(), or add it to LEFT_OUT")

    def _selection(self, kind, depth, aliased=False):
        if is_leaf_type(kind := get_named_type(kind)):
            return ""
        name = f"{kind.name}{depth}{'_' * aliased}"
        if name not in self._fragments:
            if is_abstract_type(kind):  # Its types may have fields of one name that cannot be merged.
                parts = [f"... {self._selection(each, depth, True)}" for each in self._schema.get_possible_types(kind)]
            else:
                below = depth - (not kind.name.endswith(("Connection", "Payload")))
                parts = [
                    f"{f'{kind.name}_{key}: ' * aliased}{self._call(key, field)} {self._selection(field.type, below)}"
                    for key, field in kind.fields.items()
                    if (below or is_leaf_type(get_named_type(field.type))) and key != "edges"
                ]
            self._fragments[name] = f"fragment {name} on {kind.name} {{ __typename {' '.join(parts)} }}"
        return f"{{ ...{name} }}"

    def _call(self, name, field):
        literals = {"path": '""', "time": '"2200-01-01T00:00:00Z"'}
        given = [f"{key}: {literals[key]}" for key, argument in field.args.items() if is_required_argument(argument)]
        return f"{name}({', '.join(given)})" if given else name


async def operations(client):
    """By kind, every operation that a server says it has."""
    schema = graphql.build_client_schema(await client.query(graphql.get_introspection_query()))
    roots = {kind.value: schema.get_root_type(kind) for kind in graphql.OperationType}
    return {kind: [Operation(schema, kind, name) for name in root.fields] for kind, root in roots.items()}
