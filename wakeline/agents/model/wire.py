"""Writing values as the JSON text that goes to a provider."""

import json
from typing import Any

from wakeline.records.text import well_formed


def provider_json(value: Any) -> str:
    """Return a value as well-formed JSON text. Raise `ValueError` for NaN and the infinities, which JSON lacks."""
    text: str = well_formed(json.dumps(value, ensure_ascii=False, allow_nan=False, default=str))
    return text
