from types import SimpleNamespace

import pytest

from tests.agents.scripts import DONE, playing
from wakeline import Agent, App
from wakeline.agents.model.language_model import NO_MODEL
from wakeline.server.cli.serve import _banner
from wakeline.server.settings import Settings


@pytest.mark.parametrize(("others", "warns"), [([], False), ([Agent("asking")], True)])
def test_the_banner_misses_a_model_only_if_an_agent_may_ask_one(others, warns):
    listener = SimpleNamespace(getsockname=lambda: ("127.0.0.1", 8000))
    assert (NO_MODEL in _banner(App(agents=[playing([DONE]), *others]), Settings(), listener)) is warns
