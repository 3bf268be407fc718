import pytest

from tests.tools.models import Phase, Project, Task
from wakeline import CallableRegistry, EntityRegistry, Principal


@pytest.fixture
def registry(store, tenant):
    return EntityRegistry(store, [Project], principal=Principal(tenant=tenant, user="ana"))


@pytest.fixture
async def project(registry):
    phases = [Phase(tasks=[Task(title="dig", hours=2), Task(title="pour", hours=3)]), Phase()]
    return await registry.register(Project(name="shed", phases=phases))


@pytest.fixture
def run(registry):
    """Execute a function as the only tool of a registry."""

    async def execute(function, /, **arguments):
        return await CallableRegistry([function], entities=registry).execute(function.__name__, **arguments)

    return execute
