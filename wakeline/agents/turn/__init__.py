"""Running one turn of an agent, from the moment that it is claimed until it ends or waits.

Start with `turn_run.py`. `script_runner.py` starts turns, `mode_replay.py` runs a mode's handler within a turn, and
`sub_agents.py` runs another agent's turn as a tool call.
"""
