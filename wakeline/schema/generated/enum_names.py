"""The GraphQL names of an enum's members, or of a `Literal`'s values."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection

from wakeline.schema.names import graphql_name

_FORBIDDEN = ("true", "false", "null")


def member_names(texts: Collection[str]) -> dict[str, str]:
    """Return a distinct GraphQL name for each text. The order of the texts has no effect on any name.

    A text gets its plain name, such as `on_hold`. Where several would share that name, their signs are spelled out.
    """
    plain = {text: _allowed(graphql_name(text)) for text in texts}
    uses = Counter(plain.values())
    names = {text: name for text, name in plain.items() if uses[name] == 1 or name == text}
    taken = {*plain.values()}
    for text in sorted(plain.keys() - names.keys()):
        name = _allowed(graphql_name(_spelled_out(text)))
        while name in taken:
            name += "_"
        names[text] = name
        taken.add(name)
    return names


def _allowed(name: str) -> str:
    return f"{name}_" if name in _FORBIDDEN else name


def _spelled_out(text: str) -> str:
    """Turn `B+` into `B_PLUS`, and `<=` into `LESS_THAN_EQUALS`."""
    words = []
    for part in re.findall(r"[^\W_]\w*|.", text, re.DOTALL):
        if not part[0].isalnum():
            name = unicodedata.name(part, f"U{ord(part):04X}")
            part = name.removesuffix(" SIGN").removeprefix("HYPHEN-")
        words.append(part)
    return "_".join(words) or "EMPTY"
