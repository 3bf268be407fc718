"""graphql-core reports both of its parser's limits as syntax errors, which only their wording tells apart."""

import pytest

from wakeline.errors import LimitExceeded
from wakeline.limits import limits
from wakeline.resolvers.limits.admission import _parse


def test_a_query_too_deep_to_parse_is_refused_for_its_depth():
    with pytest.raises(LimitExceeded, match="--max-query-depth"):
        _parse("{a" * 2_000 + "}" * 2_000)


@pytest.mark.parametrize("token", ["a ", "# comment\n"])
def test_a_query_with_too_many_tokens_is_refused_for_its_length(token):
    with pytest.raises(LimitExceeded, match="--max-query-tokens"):
        _parse("{ a " + token * limits().max_query_tokens + "}")


def test_any_other_syntax_error_is_left_for_strawberry_to_report():
    assert _parse("{ a") is None
