"""Values made fit for UTF-8 JSON."""

import json
from typing import Any


def well_formed(text: str) -> str:
    """`text` with each surrogate pair joined and each lone surrogate replaced."""
    return text if text.isascii() else text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def to_json(value: Any) -> str:
    """Well-formed JSON text. Raises `ValueError` for NaN and the infinities, which JSON lacks."""
    return well_formed(json.dumps(value, ensure_ascii=False, allow_nan=False, default=str))
