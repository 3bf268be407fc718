"""Holds the product to a snapshot, which loses a promise only if the changelog tells users so."""

import os
import re
from pathlib import Path
from typing import NamedTuple

import pytest

RECORD = "WAKELINE_RECORD=1 scripts/test tests/promises"
RECORDING = os.environ.get("WAKELINE_RECORD") == "1"
"""Read now, since each test runs without the caller's variables."""
CHANGELOG = Path(__file__).parents[2] / "CHANGELOG.md"
_RANGE = re.compile(r"(.*) from (\S+) to (\S+)")


class Break(NamedTuple):
    """A promise that the product no longer keeps."""

    name: str | None
    """The name that the changelog has to give. None for a promise that may never be broken."""
    text: str


def announced_names():
    """Return the names in backticks under "Breaks" in the changelog's newest release."""
    newest = CHANGELOG.read_text(encoding="utf-8").split("\n## ")[1]
    breaks = newest.partition("\n### Breaks\n")[2].split("\n### ")[0]
    return set(re.findall(r"`([^`]+)`", breaks))


def hold(texts, breaks, additions):
    """Fail on a break that the changelog does not name. Record any other change if asked to, and otherwise fail on it.

    `texts` has the new text of each snapshot, by path.
    """
    files = " and ".join(path.name for path in texts)
    announced = announced_names()
    if unannounced := [each for each in breaks if each.name not in announced]:
        lines = [f"This breaks what {files} promised:", *(each.text for each in unannounced)]
        if names := sorted({f"`{each.name}`" for each in unannounced if each.name}):
            lines.append(f'If users gain by it, give the upgrade step for {", ".join(names)} in CHANGELOG.md: "Breaks"')
        pytest.fail("\n".join(lines), pytrace=False)
    changes = [*(each.text for each in breaks), *additions]
    if not changes:
        return
    if not RECORDING:
        pytest.fail("\n".join([f"This is not yet in {files}. To promise it, run {RECORD}", *changes]), pytrace=False)
    for path, text in texts.items():
        path.write_text(text, encoding="utf-8")


def subject_of(line):
    """Return the flag, command, variable, route or metric that a line of a snapshot is about."""
    return (re.search(r"--[\w-]+", line) or re.match(r"wakeline(?: (?!takes|needs)\w+)?\b|\S+", line))[0]


def hold_lines(path, lines, *, breakable=True):
    """Each line is one promise. A line that ends in `from A to B` is also kept by a wider range."""
    promised = path.read_text(encoding="utf-8").splitlines()
    broken = [old for old in promised if not any(_keeps(new, old) for new in lines)]
    breaks = [Break(subject_of(line) if breakable else None, line) for line in broken]
    hold({path: "".join(f"{line}\n" for line in sorted(lines))}, breaks, sorted(set(lines) - set(promised)))


def _keeps(new, old):
    if (now := _RANGE.fullmatch(new)) and (then := _RANGE.fullmatch(old)):
        return now[1] == then[1] and float(now[2]) <= float(then[2]) and float(now[3]) >= float(then[3])
    return new == old
