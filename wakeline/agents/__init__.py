"""Agents: how they are defined, and how their turns run.

Start with `agent.py`, the public `Agent`, and then read `turn/turn_run.py`. The parts, from the top down:

- `copies.py` makes the copy of an agent that a request, a fork or a sub-agent's call works with.
- `turn/` runs one turn, and `step/` takes the steps within it.
- `accessors/` holds the objects behind `agent.config`, `agent.context`, `agent.tools` and the like.
- `env/` works out which config, context, model and thread writer are in force for the running task.
- `define/` holds the parts that an agent is made from, and `model/` talks to language models.
"""
