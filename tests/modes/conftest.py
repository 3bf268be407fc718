import pytest

from tests.modes.chats import ScriptChat, ServedChat
from wakeline import MongoStore


@pytest.fixture(params=["script", "server"])
async def chat(request, tenant, chat_mongo_url):
    chat = ServedChat(MongoStore(chat_mongo_url), tenant) if request.param == "server" else ScriptChat()
    yield chat
    await chat.close()


@pytest.fixture
def chat_mongo_url(request):
    return request.getfixturevalue("mongo_url") if request.node.callspec.params["chat"] == "server" else None
