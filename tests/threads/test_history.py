from hypothesis import given
from hypothesis import strategies as st

from wakeline import Message, Role
from wakeline.threads.fold.history import History


@given(st.lists(st.sampled_from(Role)), st.integers(0, 20))
def test_the_users_messages_are_found_in_any_version_of_a_history(roles, count):
    messages = [Message(role, str(number)) for number, role in enumerate(roles)]
    found = History().add(*messages)._first(count)._by_user()
    assert [*found] == [message for message in reversed(messages[:count]) if message.role is Role.USER]
