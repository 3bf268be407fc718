"""Giving a turn its meter: finding the turn around it, and who pays."""

from wakeline.agents.env.env import AgentEnv
from wakeline.agents.env.host import host_in_force
from wakeline.agents.env.meter import Meter, Payer
from wakeline.ledger.budgets import Accounting
from wakeline.storage.memory import MemoryStore
from wakeline.storage.scratch import ScratchStore
from wakeline.threads.log.turn_writer import TurnWriter
from wakeline.tools.isolation.running_call import RunningCall


def meter_for(env: AgentEnv, turn_writer: TurnWriter) -> Meter:
    """Return the meter for a turn that the running task is about to run."""
    host = host_in_force()
    view, accounting, outer = env.conversation.view, Accounting(), None
    if host:
        view, accounting = host.view, host.accounting
        outer = host.run.meter if host.run else None
    store = view.store
    while isinstance(store, ScratchStore):  # A scratch fork's requests cost real money.
        store = store.below
    if RunningCall.current:  # An isolated tool's worker cannot reach the app's database.
        store = MemoryStore()
    thread_id = turn_writer.thread_log.thread.id
    if turn_writer.thread_log.store is not store or not env.conversation.keeps_thread:
        payer = Payer(store, view.principal, None, accounting)
    else:
        payer = Payer(store, view.principal, thread_id, accounting)
    return Meter(turn_writer, env.agent.name, lambda: env.config, payer, outer)
