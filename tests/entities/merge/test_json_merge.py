import json

from hypothesis import given
from hypothesis import strategies as st

from wakeline.entities.merge.json_merge import merge_json

SCALARS = st.sampled_from([None, True, False, 0, 1, 1.5, 2**70, "", "list", "a\nb\n", "a\nc\n"])
JSON = st.recursive(
    SCALARS, lambda parts: st.lists(parts, max_size=3) | st.dictionaries(st.sampled_from("ab"), parts), max_leaves=6
)


def text(value):
    return json.dumps(value, sort_keys=True)


@given(JSON, JSON, JSON)
def test_a_change_on_one_side_is_kept_exactly_beside_any_conflict(base, current, incoming):
    merged = merge_json(
        {"ours": base, "theirs": base, "both": base},
        {"ours": current, "theirs": base, "both": current},
        {"ours": base, "theirs": incoming, "both": incoming},
    )
    assert (text(merged["ours"]), text(merged["theirs"])) == (text(current), text(incoming))
    if text(current) != text(base) and not isinstance(current, list | dict | str):
        assert text(merged["both"]) == text(current)
