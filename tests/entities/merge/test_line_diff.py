import os
import random
import subprocess
import sys

import pytest

from wakeline.entities.merge import line_diff
from wakeline.entities.merge.line_diff import Edit, edits, matches, split_lines


@pytest.mark.parametrize(
    "lines", [[], ["a"], ["\n"], ["a\r\n", "\r\n", "b"], ["a\rb\x0b\x0c\x1c\x85\u2028c\n", "\0\ud800\n"]]
)
def test_only_a_line_feed_ends_a_line(lines):
    assert split_lines("".join(lines)) == lines


@pytest.mark.parametrize("most", [4, 100])
def test_edits_and_matches_rebuild_the_second_sequence(most, monkeypatch):
    monkeypatch.setattr(line_diff, "MAX_COMPARED", most)
    chance = random.Random(1)
    for _ in range(500):
        before, after = (chance.choices(["\0", 1, None], k=chance.randrange(9)) for _ in range(2))
        rebuilt = list(before)
        for edit in reversed(edits(before, after)):
            rebuilt[edit.old_start : edit.old_end] = after[edit.new_start : edit.new_end]
        assert rebuilt == after
        runs = matches(before, after)
        assert all(before[old : old + size] == after[new : new + size] for old, new, size in runs)
        written = sum(edit.new_end - edit.new_start for edit in edits(before, after))
        assert written + sum(run.size for run in runs) == len(after)


def test_a_very_long_stretch_of_differences_is_one_edit():
    before = ["same", *"ab" * 100_000, "same"]
    assert edits(before, ["same", *"ba" * 100_000, "same"]) == [Edit(1, 200_001, 1, 200_001)]
    assert edits(before, [*before[:9], "new", *before[9:]]) == [Edit(9, 9, 9, 10)]


def test_a_machine_without_ca_certificates_can_diff(tmp_path):
    missing = str(tmp_path / "missing")
    code = (
        "import os; from wakeline.entities.merge.line_diff import edits;"
        "print(*edits('ab', 'ac')[0], os.environ['SSL_CERT_DIR'])"
    )
    env = os.environ | {"SSL_CERT_FILE": missing, "SSL_CERT_DIR": missing}
    assert subprocess.check_output([sys.executable, "-c", code], env=env, text=True) == f"1 2 1 2 {missing}\n"
