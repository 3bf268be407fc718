"""The commands that look after a database."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from wakeline.errors import SetupError
from wakeline.records.principal import LOCAL
from wakeline.registry.registry import EntityRegistry, view_of
from wakeline.runtime.declaration import Declaration
from wakeline.runtime.verify import Verifier
from wakeline.storage.mongo import MongoStore


async def verify(app: Declaration, store: MongoStore, say: Callable[[str], None]) -> bool:
    """Say what is wrong in a database, and whether it is whole."""
    counts: Counter[str] = Counter()
    view, problems = view_of(EntityRegistry(store, app._types)), 0
    if not (tenants := await store._tenants()):
        raise SetupError("The database is empty, so nothing was checked. Check APP, --data-dir and --mongo-url")
    for tenant in tenants:
        verifier = Verifier(replace(view, principal=replace(LOCAL, tenant=tenant)), app.agents, counts)
        async for problem in verifier.problems():
            problems += 1
            say(f"{tenant}: {problem}")
    checked = ", ".join(f"{counts[kind]:,} {kind.lower()}s" for kind in ("Head", "Version", "Commit", "Thread"))
    say(f"Checked {checked}. " + (f"Problems: {problems:,}." if problems else "All is whole."))
    return not problems
