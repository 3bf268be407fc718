"""`RequestRecorder`, which puts each request of a turn on record before it is sent."""

from collections.abc import Mapping, Sequence
from typing import Any

from wakeline.agents.define.instructions import REFERENCES, WithAttachments
from wakeline.agents.define.output import answer_format
from wakeline.agents.define.settings import named_as_config
from wakeline.agents.env.env import AgentEnv
from wakeline.agents.model.language_model import LanguageModel, ToolSpec
from wakeline.agents.model.redaction import storable_name, storable_settings
from wakeline.agents.step.tool_texts import original_of, tool_text
from wakeline.entities.values.scalars import MASK
from wakeline.records.requests import StoredRequest, digest_of
from wakeline.records.text import compact, well_formed
from wakeline.registry.format.deltas import Delta, delta_of, sources_of
from wakeline.threads.log.turn_writer import TurnWriter
from wakeline.threads.request_texts import store_agent_texts

_LONG_PART = 200
"""The length from which a filled-in part of the instructions is a text of its own, which later requests can name."""
_MOST_CHARACTERS = 2_000_000
"""The length at which stored instructions are cut, so that their record always fits in the log."""


class RequestRecorder:
    """An object that splits one holder's requests into the agent's own texts and the texts of the thread.

    The agent's own texts are those that it had before the turn's code could put a thread's data into them.
    """

    def __init__(self, env: AgentEnv, turn_writer: TurnWriter) -> None:
        self._writer = turn_writer
        self._definition = env.definition
        self._secrets = env.unwrapped_secrets
        self._own_config = dict(env.definition.config)
        self._own_tools = list(env.definition.tools.values())

    async def record(
        self, model: LanguageModel, instructions: str, tools: Sequence[ToolSpec], settings: Mapping[str, Any]
    ) -> None:
        """Add a request to the turn's open step. Its texts are stored only if they are new."""
        requests = self._writer.requests
        if not requests.in_step:
            return
        attachments: dict[str, str] = {}
        if isinstance(instructions, WithAttachments):
            attachments = instructions.versions
            instructions = instructions.before
        for secret in sorted(self._secrets, key=len, reverse=True):
            instructions = instructions.replace(secret, MASK)
        name = storable_name(model.model or model)
        settings = storable_settings(named_as_config({**model._own_settings, **settings}))
        listing = " ".join(tool_text(spec).digest for spec in tools)
        digest = digest_of(compact([name, settings, listing]) + instructions)
        request = None
        texts: dict[str, str] = {}
        if not requests.knows(digest):
            parts, texts = await self._store_texts(_storable(instructions), tools, listing)
            request = StoredRequest(name, settings, tuple(parts), digest_of(listing) if tools else None)
        for record in requests.records_of(digest, attachments, request, texts):
            self._writer.add(record)

    async def _store_texts(
        self, instructions: str, tools: Sequence[ToolSpec], listing: str
    ) -> tuple[Delta, dict[str, str]]:
        """Store the agent's texts that a request uses. Return its instructions in parts, and the thread's texts."""
        own_tools = self._tools_of_agent()
        sources = self._sources()
        if not tools:  # The driver may have listed the tools in the instructions.
            sources |= dict(map(tool_text, own_tools))
        delta = delta_of(instructions, sources)
        of_agent = {digest: sources[digest] for digest in sources_of(delta)}
        of_thread: dict[str, str] = {}
        for at, part in enumerate(delta):
            if isinstance(part, str) and len(part) >= _LONG_PART:
                delta[at] = (digest_of(part), 0, len(part))
                of_thread[digest_of(part)] = part
        own_ids = set(map(id, own_tools))
        listing_goes_to = of_agent
        for spec in tools:
            digest, text = tool_text(spec)
            if id(original_of(spec)) in own_ids:
                of_agent[digest] = text
            else:
                of_thread[digest] = text
                listing_goes_to = of_thread
        if tools:
            listing_goes_to[digest_of(listing)] = listing
        thread_log = self._writer.thread_log
        await store_agent_texts(thread_log.store, thread_log.thread.tenant, of_agent)
        return delta, of_thread

    def _tools_of_agent(self) -> list[ToolSpec]:
        """Return the tools that the agent had when the turn began, and those that its MCP servers have listed."""
        if self._definition.made_in_turn:
            return []
        listings = self._definition.tools._listings.values()
        return [*self._own_tools, *(tool for listing in listings for tool in listing)]

    def _sources(self) -> dict[str, str]:
        """Return the agent's own texts that instructions are made of, by digest."""
        if self._definition.made_in_turn:
            return {}
        texts = [self._own_config.get("instructions") or "", REFERENCES]
        if (output_type := self._own_config.get("output_type")) is not None:
            texts.append(answer_format(output_type).instructions)
        return {digest_of(text): text for text in map(_storable, texts)}


def _storable(text: str) -> str:
    if len(text) > _MOST_CHARACTERS:
        text = f"{text[:_MOST_CHARACTERS]}\n[Cut: the model was sent {len(text):,} characters.]"
    return str(well_formed(text))
