"""Holding the product to a snapshot, which can only grow."""

import os
import re

import pytest

RECORD = "WAKELINE_RECORD=1 scripts/test tests/promises"
RECORDING = os.environ.get("WAKELINE_RECORD") == "1"
"""Read now, since each test runs without the caller's variables."""
_RANGE = re.compile(r"(.*) from (\S+) to (\S+)")


def hold(texts, breaks, additions):
    """Fail on a break. Fail on an addition too, or else write `texts`, which are by path, if asked to record."""
    names = " and ".join(path.name for path in texts)
    if breaks:
        said = "\n".join([f"This breaks what {names} promised. Keep the old beside the new:", *breaks])
        pytest.fail(said, pytrace=False)
    if additions and not RECORDING:
        said = "\n".join([f"This is not yet in {names}. To promise it for good, run {RECORD}", *additions])
        pytest.fail(said, pytrace=False)
    for path, text in texts.items() if additions else ():
        path.write_text(text, encoding="utf-8")


def hold_lines(path, lines):
    """Each line is one promise. One that ends in `from A to B` is also kept by a wider range."""
    promised = path.read_text(encoding="utf-8").splitlines()
    breaks = [old for old in promised if not any(_keeps(new, old) for new in lines)]
    hold({path: "".join(f"{line}\n" for line in sorted(lines))}, breaks, sorted(set(lines) - set(promised)))


def _keeps(new, old):
    if (now := _RANGE.fullmatch(new)) and (then := _RANGE.fullmatch(old)):
        return now[1] == then[1] and float(now[2]) <= float(then[2]) and float(now[3]) >= float(then[3])
    return new == old
