"""The stored form of a request to a model, which names its long texts by their digests.

An agent's own texts are stored once in a tenant, as `AgentText`. Any other text may hold a thread's data, so it is
stored once in that thread's log, and is erased with the log.
"""

import base64
import hashlib
from dataclasses import dataclass
from typing import Any

from wakeline.records.record import Record


@dataclass(frozen=True, slots=True, kw_only=True)
class AgentText(Record):
    """A text from an agent's definition, such as its template or a tool's definition. The id is the text's digest."""

    data: bytes


@dataclass(frozen=True, slots=True)
class StoredRequest:
    """All that a model was sent, except for the messages and the attached entities."""

    model: str
    settings: dict[str, Any]
    instructions: tuple[str | tuple[str, int, int], ...]
    """The parts of the instructions. Each is plain text, or the digest of a text with a start and an end in it."""
    tools: str | None = None
    """The digest of a text that lists the digests of the tools' definitions, with spaces between them."""


def digest_of(text: str) -> str:
    """Return the 22 characters by which a stored text is named."""
    hashed = hashlib.sha256(text.encode(errors="surrogatepass")).digest()
    return base64.urlsafe_b64encode(hashed)[:22].decode()
