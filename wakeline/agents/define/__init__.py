"""The parts that an app defines an agent with: settings, instructions, hooks, events, error policy and output type.

Nothing here runs a turn or knows the thread that it runs on. Start with `state.py`, which has the `AgentState` that
hooks and drivers work on, and then read `hooks.py`.
"""
