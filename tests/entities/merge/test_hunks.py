"""A change to a text has hunks, which show its changed lines and words."""

from random import Random

import pytest
from pydantic import Field, SecretStr, field_serializer

from tests.entities.models import Box, copy
from wakeline import Entity, diff


def hunks(before, after):
    box = Box(value=before)
    edited = copy(box)
    edited.value = after
    return [hunk for change in diff(box, edited) for hunk in change.hunks]


def shown(hunk):
    """Return a hunk's lines as in a patch, with brackets around the changed words."""
    signs = {"context": " ", "removed": "-", "added": "+"}
    return [
        signs[line.kind] + "".join(f"[{span.text}]" if span.changed else span.text for span in line.spans)
        for line in hunk.lines
    ]


def test_a_hunk_has_three_lines_of_context_and_marks_the_changed_words():
    before = "".join(f"line {number} of many\n" for number in range(1, 31))
    first, second = hunks(before, "new\n" + before.replace("line 20 of many", "line 20 among few"))
    assert (first.before_line, first.after_line, shown(first)[:2]) == (1, 1, ["+[new\n]", " line 1 of many\n"])
    assert (second.before_line, second.after_line, len(second.lines)) == (17, 18, 8)
    assert shown(second)[3:5] == ["-line 20 [of many]\n", "+line 20 [among few]\n"]


@pytest.mark.parametrize(("gap", "count"), [(6, 1), (7, 2)])
def test_edits_share_a_hunk_when_their_contexts_touch(gap, count):
    between = "".join(f"{number}\n" for number in range(gap))
    assert len(hunks(f"a\n{between}b\n", f"A\n{between}B\n")) == count


def test_applying_the_hunks_to_the_earlier_text_gives_the_later_text():
    random = Random(1)
    pieces = ["a", "b c", " ", "\n", "\n", "\n", "\r\n", "é🙂", "\0", "\u2028"]
    for _ in range(300):
        before = random.choices(pieces, k=random.randrange(80))
        after = [piece if random.random() < 0.93 else random.choice(["", *pieces]) for piece in before]
        before, after = "".join(before), "".join(after)
        lines = [line + "\n" for line in before.split("\n")]
        lines[-1] = lines[-1][:-1]
        for hunk in hunks(before, after):
            old = [line.text for line in hunk.lines if line.kind != "added"]
            new = [line.text for line in hunk.lines if line.kind != "removed"]
            start = hunk.after_line - 1
            assert lines[start : start + len(old)] == old
            assert all("".join(span.text for span in line.spans) == line.text for line in hunk.lines)
            lines[start : start + len(old)] = new
        assert "".join(lines) == after


def test_a_text_that_comes_or_goes_is_one_hunk_and_other_values_have_none():
    assert list(map(shown, hunks(None, "a\nb"))) == [["+[a\n]", "+[b]"]]
    assert list(map(shown, hunks({"k": "a\n"}, {}))) == [["-[a\n]"]]
    assert hunks(1, 2) == hunks("a\n", 2) == hunks(["a\n", "b\n", "c\n"], ["c\n", "a\n", "b\n"]) == []


def test_hunks_show_no_more_than_before_and_after():
    class Vault(Entity):
        key: SecretStr | None = None
        notes: str = Field("old\n", exclude=True)
        card: str = "1111 2222"

        @field_serializer("card")
        def last_digits(self, card):
            return card[-4:]

    vault = Vault()
    edited = copy(vault)
    edited.key, edited.notes, edited.card = SecretStr("a\nb"), "new\n", "3333 4444"
    found = {change.path: list(map(shown, change.hunks)) for change in diff(vault, edited)}
    assert found == {"/key": [], "/notes": [], "/card": [["-[2222]", "+[4444]"]]}
