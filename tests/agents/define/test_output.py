import pytest
from pydantic import BaseModel

from wakeline.agents.define.output import parse_accepted_answer, parse_answer
from wakeline.errors import Invalid


class Note(BaseModel):
    text: str


A, B = '{"text": "a"}', '{"text": "b"}'


@pytest.mark.parametrize(
    ("output_type", "text", "value"),
    [
        (list[int], "[1]", [1]),
        (list[int], "Going by [1], these: [4, 5]", [4, 5]),
        (list[int], "See [2-3] and [1, 2].\n```json\n[4]\n```\n[1] A book", [4]),
        (list[str], '- [ ] Check\nThey are ["a"], I think.', ["a"]),
        (int, "Is it 3?</think>\n4", 4),
        (Note, f"<think>{B}</think>{A}", Note(text="a")),
        (Note, f'Maybe {{"text": oops</think>{A}', Note(text="a")),
        (Note, f"{A}\n<reasoning>Not {B}.</reasoning>", Note(text="a")),
        (Note, f"For {{this}}: {A}", Note(text="a")),
        (Note, f"It is {A}, so:\n{A}", Note(text="a")),
        (Note, '{"text": "</think>"}', Note(text="</think>")),
        (Note, 'Hm.</think>```json\n{"text": "</think>"}\n```', Note(text="</think>")),
    ],
)
def test_the_answer_is_told_from_drafts_and_citations(output_type, text, value):
    assert parse_answer(output_type, text) == value


@pytest.mark.parametrize(
    ("output_type", "text", "words"),
    [
        (list[int], "Rows four and five [1].", "not JSON"),
        (list[int], "Source: [1]", "not JSON"),
        (list[int], 'By [1]: ["four"]', r"answer\[0\]"),
        (Note, f"{A} or {B}", "several"),
        (Note, f'{A}, or rather {{"text": 3}}', "answer.text"),
        (Note, f'{A}, or rather {{"text": "b', "not JSON"),
        (Note, f"{A}</think>I do not know.", "not JSON"),
        (Note, f'{{ // The note\n"text": "b", "earlier": {A}}}', "not JSON"),
        (Note, f"{{text: 'b', earlier: [1], first: {A}}}", "not JSON"),
        (Note, f"{A} <think>Or {B}", "several"),
        (Note, f"<think>{A}", "not JSON"),
    ],
)
def test_a_text_without_one_clear_answer_is_refused(output_type, text, words):
    with pytest.raises(Invalid, match=words):
        parse_answer(output_type, text)


def test_an_answer_that_an_earlier_release_accepted_is_read_as_it_was():
    assert parse_accepted_answer(Note, f"{A} or {B}") == Note(text="a")
