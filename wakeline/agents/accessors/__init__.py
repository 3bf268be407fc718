"""The objects through which an app's code reads and changes an agent, such as `agent.config` and `agent.tools`.

Each accessor is a thin layer over the agent's `AgentEnv`. Start with `config.py`, the smallest. `injectables.py`
joins the accessors to the env, and lists the objects that `Context()` can inject.
"""
