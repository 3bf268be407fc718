"""The parts of a server that run turns and deliver events, whatever protocol its clients speak.

Start with `runtime.py`, which holds the other parts, and `turns.py`, where a client's request becomes a turn.
`scheduler.py` runs the turns, and `hub.py` keeps thread logs up to date in memory.
"""
