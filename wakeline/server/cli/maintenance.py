"""`wakeline verify`: checks the stored data of every tenant."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from wakeline.errors import SetupError
from wakeline.records.principal import LOCAL
from wakeline.registry.registry import EntityRegistry, view_of
from wakeline.runtime.app_definition import AppDefinition
from wakeline.runtime.verify import Verifier
from wakeline.storage.mongo import MongoStore


async def verify(app: AppDefinition, store: MongoStore, say: Callable[[str], None]) -> bool:
    """Report each problem in the database through `say`, and return True if there were none.

    Raise `SetupError` if the database is empty, which suggests that the wrong database was named.
    """
    counts: Counter[str] = Counter()
    view = view_of(EntityRegistry(store, app._types))
    problems = 0
    tenants = await store._tenants()
    if not tenants:
        raise SetupError("The database is empty, so nothing was checked. Check APP, --data-dir and --mongo-url")
    for tenant in tenants:
        verifier = Verifier(replace(view, principal=replace(LOCAL, tenant=tenant)), app.agents, counts)
        async for problem in verifier.problems():
            problems += 1
            say(f"{tenant}: {problem}")
    checked = ", ".join(f"{counts[kind]:,} {kind.lower()}s" for kind in ("Head", "Version", "Commit", "Thread"))
    verdict = f"Problems: {problems:,}." if problems else "All is whole."
    say(f"Checked {checked}. {verdict}")
    return not problems
