"""`App`: what `wakeline serve` serves."""

from wakeline.runtime.declaration import Declaration


class App(Declaration):
    """Entity types and the agents that work on them. Mistakes in either are raised here, before anything is served.

    Args:
        entities: The root types. Those inside them, and those that tools take or give, come along.
        agents: Each thread talks to a copy of one.
        tools: Tools for `toolInvoke` beside the agents' own.
        seed: An async function of `Entities` that fills a new database. It is committed once.
        state_saving: How thread state is saved, for agents that do not say. See `StateManager`.
    """
