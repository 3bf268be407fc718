"""The steps of a turn. In each step a driver gets one reply, and the reply's tool calls run.

Start with `loop.py`, which takes the steps and decides when to stop. A driver (`drivers.py`, `react.py`) acts through
the public `Executor`, whose work is done in `replies.py` and `run_calls.py`. The loop and the executor share one
`StepState`, in `step_state.py`.
"""
