import pytest

from wakeline.agents.define.json_in_prose import find_json


@pytest.mark.parametrize(
    ("text", "values"),
    [
        (" 3 ", [3]),
        ('```json\n{"a": [1]}\n```', [{"a": [1]}]),
        ('See [1] and {this}: {"a": 2}.', [[1], {"a": 2}]),
        ('[1] {"broken": {"a": 2}', [[1]]),
        ("No JSON", []),
        pytest.param("[" * 100_000, [], id="bottomless"),
    ],
)
def test_the_outermost_values_are_found_up_to_the_first_broken_one(text, values):
    assert [found.value for found in find_json(text)] == values


def test_the_first_value_must_begin_at_a_given_start():
    assert list(find_json('[{"a": 2}]', start=1)) == [({"a": 2}, 8)]
    assert list(find_json('{this} {"a": 2}', start=0)) == []
