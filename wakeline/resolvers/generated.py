"""The queries, mutations and subscriptions of an app's own entity types."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import Annotated, Any

import strawberry
from graphql import GraphQLObjectType
from strawberry import ID

from wakeline.entities.classes.catalog import stored_name
from wakeline.entities.codec.validation import short_repr
from wakeline.entities.values.entity import Entity
from wakeline.entities.values.node import Node
from wakeline.errors import Invalid, NotFound, errors_under
from wakeline.registry.commit.changeset import Changeset
from wakeline.registry.edit import json_edits
from wakeline.registry.read.lookup import LineageStatus
from wakeline.registry.read.pages import Listing, Rank
from wakeline.registry.read.view import View
from wakeline.registry.registry import catalog_of
from wakeline.resolvers.entity_mutations import edit, view_to_write
from wakeline.runtime.commit_feed import lineage_changes
from wakeline.runtime.declaration import Declaration
from wakeline.schema import connections
from wakeline.schema.commits import Commit, Conflict
from wakeline.schema.decorators import description_of, object_type, plain
from wakeline.schema.generated import filters
from wakeline.schema.generated.app_types import AppTypes
from wakeline.schema.generated.converters import InputPath, list_of, optional
from wakeline.schema.generated.model_converters import ChoiceConverter, ModelConverter
from wakeline.schema.generated.scalars import FIELD_SCALARS
from wakeline.schema.generated.type_builder import TypeBuilder, add_field, definition_of, plain_field, resolved_field
from wakeline.schema.lineages import StoredModel, Version
from wakeline.schema.names import uncapitalised
from wakeline.schema.payloads import Payload, mutation
from wakeline.schema.reader import Info, Reader

_PAGE = 50
_BUILT_IN = "Boolean", "Float", "ID", "Int", "String"


@object_type
class _WritePayload(Payload):
    """What the payloads of all entity types share."""

    commit: Commit | None = plain("Null if nothing changed.", default=None)
    conflicts: list[Conflict] = plain("What kept it from being written.", default_factory=list)
    entity: strawberry.Private[StoredModel | None] = None


def _of_type(kind: Any) -> Any:
    return strawberry.argument(graphql_type=kind)


def _live(reader: Reader, view: View, node: Node | None) -> StoredModel | None:
    return StoredModel.entity(Version.at_head(reader, view.branch_id, node)) if node else None


async def _status(reader: Reader, view: View, cls: type[Entity], lineage_id: str) -> LineageStatus | None:
    found = await reader.lineage_statuses.load((view.branch_id, lineage_id, None))
    return found if found and found.type in view.catalog.entity_types(cls) else None


async def _require(reader: Reader, view: View, cls: type[Entity], lineage_id: str) -> None:
    if await _status(reader, view, cls, lineage_id) is None:
        raise NotFound(f"There is no {stored_name(cls)} {short_repr(lineage_id)}")


class RootTypes:
    """The core's root types with fields added for an app, and the `types` that its schema must list."""

    def __init__(self, app: Declaration, core: strawberry.Schema) -> None:
        known = core.schema_converter.type_map
        reserved = {*known, *_BUILT_IN, *(scalar.name for scalar in FIELD_SCALARS.values())}
        roots = [known[name].implementation for name in ("Query", "Mutation", "Subscription")]
        operations = {name for root in roots if isinstance(root, GraphQLObjectType) for name in root.fields}
        listed = list(app._roots.values())

        def clashes(name: str, cls: type) -> bool:
            return name in reserved or (cls in listed and uncapitalised(name) in operations)

        self._builder = TypeBuilder(reserved)
        types = AppTypes(catalog_of(app._types), self._builder, clashes)
        self._filter_types = filters.FilterTypes(self._builder)
        self.query, self.mutation, self.subscription = map(
            self._extended, (core.query, core.mutation, core.subscription)
        )
        for model in types.entities:
            name, family = uncapitalised(model.name), types.family(model.cls)
            cls: Any = model.cls
            if cls in listed:
                add_field(self.query, name, _one(cls, family))
                add_field(self.query, f"{name}List", self._list(cls, model.name, family))
                add_field(self.subscription, f"{name}Changed", _changed(cls, family))
            payload = self._payload(model.name, family)
            if issubclass(cls, tuple(listed)):
                add_field(self.mutation, f"{name}Create", _create(model, payload))
            add_field(self.mutation, f"{name}Update", _update(cls, model, payload))
        self._builder.finish()
        self.types = types.objects

    def _extended(self, root: Any) -> Any:
        return self._builder.output(definition_of(root).name, description_of(root), base=root)

    def _payload(self, name: str, family: ModelConverter | ChoiceConverter) -> Any:
        builder = self._builder
        made = builder.output(builder.claim(f"{name}Payload"), f"The result of writing one {name}.", base=_WritePayload)
        add_field(made, uncapitalised(name), plain_field("entity", optional(family.output), "The entity as it is now."))
        return made

    def _connection(self, name: str, node: Any) -> Any:
        """Like `Connection[node]`, whose name could not give way to one of the app's."""
        builder = self._builder
        edge = builder.output(builder.claim(f"{name}Edge"), description_of(connections.Edge))
        page = builder.output(builder.claim(f"{name}Connection"), description_of(connections.Connection))
        kinds = {"node": node, "nodes": list_of(node), "edges": list_of(edge)}
        for made, generic in ((edge, connections.Edge), (page, connections.Connection)):
            for field in definition_of(generic).fields:
                if (key := field.python_name) in kinds:
                    add_field(made, key, plain_field(key, kinds[key], field.description or ""))
                else:
                    definition_of(made).fields.append(field)
        return page

    def _list(self, cls: type[Entity], name: str, family: ModelConverter | ChoiceConverter) -> Any:
        async def resolve(
            info: Info,
            where: Annotated[Any, _of_type(optional(self._filter_types.filter_type(family)))] = None,
            order_by: Annotated[Any, _of_type(optional(self._filter_types.order_type(family)))] = None,
            branch_id: ID | None = None,
            first: int | None = _PAGE,
            after: str | None = None,
        ) -> Any:
            size = connections.page_size(_PAGE if first is None else first)
            rank = None if after is None else Rank.parse(connections.cursor_text(after))
            if after is not None and rank is None:
                raise connections.not_a_cursor(after)
            reader = Reader(info)
            view = await reader.view(branch_id)
            listing = Listing(view, cls, filters.conditions(family, where), filters.order(family, order_by))
            rows = await listing.page(size + 1, rank)
            nodes, places = [_live(reader, view, r.node) for r in rows[:size]], [r.rank.text() for r in rows[:size]]
            return connections.of_nodes(nodes, places, listing.count, earlier=bool(after), later=len(rows) > size)

        return resolved_field(resolve, self._connection(name, family.output), f"The {name} roots that are not deleted.")


def _one(cls: type[Entity], family: ModelConverter | ChoiceConverter) -> Any:
    async def resolve(
        info: Info, key: str | None = None, lineage_id: ID | None = None, branch_id: ID | None = None
    ) -> Any:
        if (key is None) == (lineage_id is None):
            raise Invalid(f"Ask for one {stored_name(cls)} either by key or by lineageId")
        reader = Reader(info)
        try:
            view = await reader.view(branch_id)
        except NotFound:
            return None
        if key is None:
            status = await _status(reader, view, cls, lineage_id or "")
            return _live(reader, view, status.node if status else None)
        trees = await view.trees((await view.by_keys(list(view.catalog.entity_types(cls)), [key]))[:1])
        return _live(reader, view, next(iter(trees.values()), None))

    return resolved_field(resolve, optional(family.output), "By key or by lineageId. Null if there is none.")


def _changed(cls: type[Entity], family: ModelConverter | ChoiceConverter) -> Any:
    async def resolve(info: Info, lineage_id: ID, branch_id: ID | None = None) -> Any:
        reader = Reader(info)
        view = await reader.view(branch_id)
        await _require(reader, view, cls, lineage_id)

        async def entities() -> AsyncGenerator[StoredModel | None, None]:
            async with aclosing(lineage_changes(reader.runtime.hub, view, lineage_id)) as lineage_statuses:
                async for status in lineage_statuses:
                    yield _live(Reader(info), view, status.node)

        return entities()

    text = "The entity now, then again after each change. Null while it is deleted."
    return strawberry.subscription(resolve, description=text, graphql_type=optional(family.output))


def _create(model: ModelConverter, payload: Any) -> Any:
    async def resolve(
        info: Info,
        input: Annotated[Any, _of_type(model.input(False))],
        branch_id: ID | None = None,
        idempotency_key: str | None = None,
    ) -> Any:
        """Stores a new root."""
        view, path = await view_to_write(info, branch_id), InputPath(("input",), ("input",))
        given = model.from_graphql(input, path)
        operation = f"create {stored_name(model.cls)}"
        return await _write(
            info, view, None, lambda: json_edits.building(view, given), path, operation, idempotency_key
        )

    resolve.__annotations__["return"] = payload
    return mutation(resolve)


def _update(cls: type[Entity], model: ModelConverter, payload: Any) -> Any:
    async def resolve(
        info: Info,
        lineage_id: ID,
        input: Annotated[Any, _of_type(model.input(True))],
        base_version: ID | None = None,
        branch_id: ID | None = None,
        idempotency_key: str | None = None,
    ) -> Any:
        """Changes the fields that are given. Null clears a field, and a list replaces the one that is there."""
        view, path = await view_to_write(info, branch_id), InputPath(("input",), ("input",))
        with errors_under("lineageId"):
            await _require(Reader(info), view, cls, lineage_id)
        given = model.from_graphql(input, path)

        def make() -> Awaitable[Changeset]:
            return json_edits.updating(view, lineage_id, given, base_version)

        return await _write(info, view, lineage_id, make, path, f"update {lineage_id}", idempotency_key)

    resolve.__annotations__["return"] = payload
    return mutation(resolve)


async def _write(
    info: Info,
    view: View,
    lineage_id: str | None,
    make: Callable[[], Awaitable[Changeset]],
    path: InputPath,
    operation: str,
    key: str | None,
) -> _WritePayload:
    try:
        done = await edit(info, view, lineage_id, make, operation, key)
    except Invalid as error:
        error.field = path.input_path(error.field)
        raise
    entity = _live(done.lineage.reader, view, done.lineage.known.node) if done.lineage and done.lineage.known else None
    return _WritePayload(entity=entity, commit=done.commit, conflicts=done.conflicts, errors=done.errors)
