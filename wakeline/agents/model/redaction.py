"""Keeping credentials out of what is shown or stored about a model: its errors, its name and its settings."""

import os
import re
from collections.abc import Mapping, Set
from enum import Enum
from functools import lru_cache
from typing import Any

from wakeline.records.text import compact, well_formed

_NEVER_STORED = ("extra_headers", "extra_body", "bedrock_additional_model_requests_fields")
_SECRET_NAME = re.compile(r"(key|token|auth|headers?)$|secret|password|credential|authorization|cookie", re.IGNORECASE)
_MASK = "***"
_MAX_DEPTH = 16


def redacted(text: str, *credentials: object) -> str:
    """Return the text without the credentials, the environment's secrets, or the login and query of any URL."""
    secrets = [value for name, value in os.environ.items() if name.endswith(("_KEY", "_TOKEN", "_SECRET"))]
    for secret in (*credentials, *secrets):
        # A short value is a stand-in such as "none", and would match ordinary words.
        if isinstance(secret, str) and len(secret.strip()) >= 8:
            text = text.replace(secret.strip(), _MASK)
    text = re.sub(r"(?<=://)[^\s/]*@", "", text)
    return str(well_formed(re.sub(r"(://[^\s?]*)\?\S+", r"\1", text)))


@lru_cache(maxsize=1024)
def _storable_text(text: str) -> str:
    # Reading the environment takes longer than the rest of recording a request, hence the cache.
    return re.sub(r"(?i)((?:key|token|secret|password)=)[^\s&;,]+", rf"\1{_MASK}", redacted(text))


def storable_name(model: object) -> str:
    """Return a model's name as `provider:name`, without credentials. The model is a name, an instance or a list."""
    if isinstance(model, list | tuple):
        return ",".join(map(storable_name, model))
    if not isinstance(model, str):
        model = getattr(model, "model_id", None) or type(model).__name__
    return _storable_text(str(model))


def storable_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return settings as JSON that has no credentials, and is the same in every process."""
    kept = {name: value for name, value in settings.items() if name not in _NEVER_STORED and value is not None}
    return dict(_storable(kept, 0))


def _storable(value: Any, depth: int) -> Any:
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, str):
        return _storable_text(value)
    if isinstance(value, bool | int | float | None):
        return well_formed(value)
    if depth < _MAX_DEPTH:
        if isinstance(value, Mapping):
            items = {_storable_text(str(name)): item for name, item in value.items()}
            return {
                name: _MASK if _SECRET_NAME.search(name) else _storable(items[name], depth + 1)
                for name in sorted(items)
            }
        if isinstance(value, list | tuple):
            return [_storable(item, depth + 1) for item in value]
        if isinstance(value, Set):
            return sorted((_storable(item, depth + 1) for item in value), key=compact)
    # An object's own text could hold a key, or an address in memory.
    return f"<{getattr(value, '__qualname__', type(value).__name__)}>"
