"""Checks that run before the database is started, so that a mistake in the setup is reported at once."""

from wakeline.agents.agent import definition_of
from wakeline.agents.model.language_model import LanguageModel
from wakeline.runtime.app_definition import AppDefinition
from wakeline.server.settings import Settings
from wakeline.tools.isolation.sandbox import require_hidden_from_sandbox


def check_data_dir(app: AppDefinition, settings: Settings) -> None:
    """Raise `SetupError` if a sandboxed tool could reach the embedded MongoDB."""
    if not settings.mongo_url and any(tool.isolation == "sandbox" for tool in app.tools.values()):
        require_hidden_from_sandbox(settings.data_dir)


async def check_models(app: AppDefinition, settings: Settings) -> None:
    """Raise `ModelError` if a model's provider, package or key is missing."""
    for name in [settings.model, *(definition_of(agent).model.model for agent in app.agents.values())]:
        if name:
            model = LanguageModel(name)  # A new object, since closing the agent's own could break a running turn.
            await model.check()
            await model.close()
