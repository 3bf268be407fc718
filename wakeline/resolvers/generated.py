"""The queries, mutations and subscriptions that are generated for an app's own entity types."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import Annotated, Any

import strawberry
from graphql import GraphQLObjectType
from strawberry import ID

from wakeline.entities.classes.catalog import stored_name
from wakeline.entities.codec.field_errors import short_repr
from wakeline.entities.json_input.partial import as_plain_json
from wakeline.entities.values.entity import Entity
from wakeline.entities.values.node import Node
from wakeline.errors import Invalid, NotFound, errors_under
from wakeline.registry.commit.changeset import Changeset
from wakeline.registry.commit.idempotency import WriteRequest
from wakeline.registry.edit import json_edits
from wakeline.registry.read.lookup import LineageStatus
from wakeline.registry.read.pages import Listing, Rank
from wakeline.registry.read.view import View
from wakeline.registry.registry import catalog_of
from wakeline.resolvers.entity_mutations import edit, view_to_write
from wakeline.runtime.app_definition import AppDefinition
from wakeline.runtime.commit_feed import lineage_changes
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
    """The fields that the payloads of all entity types share."""

    commit: Commit | None = plain("The commit that was made. Null if nothing changed.", default=None)
    conflicts: list[Conflict] = plain("The conflicts that kept the edit from being written.", default_factory=list)
    entity: strawberry.Private[StoredModel | None] = None


def _of_type(kind: Any) -> Any:
    return strawberry.argument(graphql_type=kind)


def _head_entity(reader: Reader, view: View, node: Node | None) -> StoredModel | None:
    """Wrap the node at a lineage's head for a generated type. Return None for a deleted entity, which has no node."""
    return StoredModel.entity(Version.at_head(reader, view.branch_id, node)) if node else None


async def _status_of_type(reader: Reader, view: View, cls: type[Entity], lineage_id: str) -> LineageStatus | None:
    """Return a lineage's status, or None unless the lineage exists and is of this class or a subclass."""
    found = await reader.lineage_statuses.load((view.branch_id, lineage_id, None))
    return found if found and found.type in view.catalog.entity_types(cls) else None


async def _require(reader: Reader, view: View, cls: type[Entity], lineage_id: str) -> None:
    if await _status_of_type(reader, view, cls, lineage_id) is None:
        raise NotFound(f"There is no {stored_name(cls)} {short_repr(lineage_id)}")


class RootTypes:
    """The core's Query, Mutation and Subscription types, extended with fields for each of an app's entity types.

    `types` are the generated object types, which the schema must list.
    """

    def __init__(self, app: AppDefinition, core: strawberry.Schema) -> None:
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
            name = uncapitalised(model.name)
            family = types.family(model.cls)
            cls: Any = model.cls
            if cls in listed:
                add_field(self.query, name, _lookup_query(cls, family))
                add_field(self.query, f"{name}List", self._list_query(cls, model.name, family))
                add_field(self.subscription, f"{name}Changed", _changed_subscription(cls, family))
            payload = self._payload(model.name, family)
            if issubclass(cls, tuple(listed)):
                add_field(self.mutation, f"{name}Create", _create_mutation(model, payload))
            add_field(self.mutation, f"{name}Update", _update_mutation(cls, model, payload))
        self._builder.finish()
        self.types = types.objects

    def _extended(self, root: Any) -> Any:
        """Make a subclass of a core root type, so that one app's fields do not reach another app's schema."""
        return self._builder.output(definition_of(root).name, description_of(root), base=root)

    def _payload(self, name: str, family: ModelConverter | ChoiceConverter) -> Any:
        builder = self._builder
        made = builder.output(builder.claim(f"{name}Payload"), f"The result of writing one {name}.", base=_WritePayload)
        add_field(made, uncapitalised(name), plain_field("entity", optional(family.output), "The entity as it is now."))
        return made

    def _connection(self, name: str, node: Any) -> Any:
        """Make a type like `Connection[node]`. Strawberry's own name for that type could clash with an app's class."""
        builder = self._builder
        edge = builder.output(builder.claim(f"{name}Edge"), description_of(connections.Edge))
        page = builder.output(builder.claim(f"{name}Connection"), description_of(connections.Connection))
        # A value that cannot be served, such as NaN, then makes its own root null, and not the whole list.
        kinds = {"node": optional(node), "nodes": list_of(optional(node)), "edges": list_of(edge)}
        for made, generic in ((edge, connections.Edge), (page, connections.Connection)):
            for field in definition_of(generic).fields:
                key = field.python_name
                if key in kinds:
                    add_field(made, key, plain_field(key, kinds[key], field.description or ""))
                else:
                    definition_of(made).fields.append(field)
        return page

    def _list_query(self, cls: type[Entity], name: str, family: ModelConverter | ChoiceConverter) -> Any:
        async def resolve(
            info: Info,
            where: Annotated[Any, _of_type(optional(self._filter_types.filter_type(family)))] = None,
            order_by: Annotated[Any, _of_type(optional(self._filter_types.order_type(family)))] = None,
            branch_id: ID | None = None,
            first: int | None = _PAGE,
            after: str | None = None,
        ) -> Any:
            size = connections.page_size(_PAGE if first is None else first)
            rank = None
            if after is not None:
                rank = Rank.parse(connections.cursor_text(after))
                if rank is None:
                    raise connections.not_a_cursor(after)
            reader = Reader(info)
            view = await reader.view(branch_id)
            listing = Listing(view, cls, filters.conditions(family, where), filters.order(family, order_by))
            rows = await listing.page(size + 1, rank)
            nodes = [_head_entity(reader, view, row.node) for row in rows[:size]]
            ranks = [row.rank.text() for row in rows[:size]]
            return connections.of_nodes(nodes, ranks, listing.count, earlier=bool(after), later=len(rows) > size)

        return resolved_field(resolve, self._connection(name, family.output), f"The {name} roots that are not deleted.")


def _lookup_query(cls: type[Entity], family: ModelConverter | ChoiceConverter) -> Any:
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
            status = await _status_of_type(reader, view, cls, lineage_id or "")
            return _head_entity(reader, view, status.node if status else None)
        trees = await view.trees(await view.by_keys(list(view.catalog.entity_types(cls)), [key]))
        return _head_entity(reader, view, next(iter(trees.values()), None))

    description = "The entity with a key or a lineageId. Null if there is no such entity."
    return resolved_field(resolve, optional(family.output), description)


def _changed_subscription(cls: type[Entity], family: ModelConverter | ChoiceConverter) -> Any:
    async def resolve(info: Info, lineage_id: ID, branch_id: ID | None = None) -> Any:
        reader = Reader(info)
        view = await reader.view(branch_id)
        await _require(reader, view, cls, lineage_id)

        async def entities() -> AsyncGenerator[StoredModel | None, None]:
            async with aclosing(lineage_changes(reader.runtime.hub, view, lineage_id)) as statuses:
                async for status in statuses:
                    yield _head_entity(Reader(info), view, status.node)

        return entities()

    text = "The entity now, then again after each change. Null while the entity is deleted."
    return strawberry.subscription(resolve, description=text, graphql_type=optional(family.output))


def _create_mutation(model: ModelConverter, payload: Any) -> Any:
    async def resolve(
        info: Info,
        input: Annotated[Any, _of_type(model.input(False))],
        branch_id: ID | None = None,
        idempotency_key: str | None = None,
    ) -> Any:
        """Stores a new root."""
        view = await view_to_write(info, branch_id)
        path = InputPath(("input",), ("input",))
        given = model.from_graphql(input, path)
        request = WriteRequest(idempotency_key, "create", stored_name(model.cls), as_plain_json(given))
        return await _write(info, view, request, lambda: json_edits.create_from_input(view, given), path)

    resolve.__annotations__["return"] = payload
    return mutation(resolve)


def _update_mutation(cls: type[Entity], model: ModelConverter, payload: Any) -> Any:
    async def resolve(
        info: Info,
        lineage_id: ID,
        input: Annotated[Any, _of_type(model.input(True))],
        base_version: ID | None = None,
        branch_id: ID | None = None,
        idempotency_key: str | None = None,
    ) -> Any:
        """Changes the fields that are given. Null clears a field, and a list replaces the stored list."""
        view = await view_to_write(info, branch_id)
        path = InputPath(("input",), ("input",))
        with errors_under("lineageId"):
            await _require(Reader(info), view, cls, lineage_id)
        given = model.from_graphql(input, path)

        def make() -> Awaitable[Changeset]:
            return json_edits.update_from_input(view, lineage_id, given, base_version)

        request = WriteRequest(idempotency_key, "update", lineage_id, [as_plain_json(given), base_version])
        return await _write(info, view, request, make, path)

    resolve.__annotations__["return"] = payload
    return mutation(resolve)


async def _write(
    info: Info, view: View, request: WriteRequest, make: Callable[[], Awaitable[Changeset]], path: InputPath
) -> _WritePayload:
    """Commit a typed edit and build its payload. An error's path is translated into the input's field names."""
    try:
        payload = await edit(info, view, request, make)
    except Invalid as error:
        error.field = path.input_path(error.field)
        raise
    entity = None
    if payload.lineage and payload.lineage.known:
        entity = _head_entity(payload.lineage.reader, view, payload.lineage.known.node)
    return _WritePayload(entity=entity, commit=payload.commit, conflicts=payload.conflicts, errors=payload.errors)
