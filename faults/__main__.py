"""The command: one run, its figures, and an exit code that says whether everything held."""

import argparse
import asyncio
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import AsyncExitStack
from pathlib import Path

from faults import checks
from faults.injector import Injector
from faults.plan import KINDS, plan_for
from faults.replica_set import ReplicaSet
from faults.servers import Servers, WrongAnswer
from faults.workload import STALL_SECONDS, Workload

_MOST_SHOWN = 30


async def run(folder: Path, seed: int, turns: int, faults: int, figures: Counter[str]) -> list[str]:
    """Play a plan on a new cluster, and return what is wrong at its end."""
    for each in (signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(each, asyncio.current_task().cancel)
    problems = []
    async with AsyncExitStack() as stack:
        stack.callback(shutil.rmtree, folder / "data", ignore_errors=True)
        database = ReplicaSet(stack, folder)
        await database.start()
        servers = Servers(stack, folder, database.url, figures)
        await servers.start()
        workload = Workload(plan_for(seed, turns, faults), servers, figures)
        try:
            await workload.run(Injector(database, servers, workload.subscribers, figures, seed))
            problems += await checks.problems(workload, servers, database.url, figures)
        except* WrongAnswer as errors:
            problems += [f"A server answered {error}" for error in _leaves(errors)]
        except* TimeoutError:
            problems.append(f"The run stood still, as when no turn finishes for {STALL_SECONDS} s")
        problems += await checks.verify_problems(folder, database.url)
        return [*problems, *checks.log_problems(servers, figures)]


def _leaves(error: BaseException) -> list[BaseException]:
    nested = isinstance(error, BaseExceptionGroup)
    return [leaf for each in error.exceptions for leaf in _leaves(each)] if nested else [error]


def main() -> None:
    parser = argparse.ArgumentParser("scripts/faults", description="Check and write on 3 servers, under faults.")
    parser.add_argument("--turns", type=int, default=2000, help="default: %(default)s")
    parser.add_argument("--faults", type=int, default=200, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=1, help="decides the messages and faults; default: %(default)s")
    given = parser.parse_args()
    if not 0 <= given.faults <= given.turns:
        parser.error("--faults must be between 0 and --turns")
    folder, figures, began = Path(tempfile.mkdtemp(prefix="wakeline-faults-")), Counter(), time.monotonic()
    print(f"{given.turns:,} turns and {given.faults:,} faults with seed {given.seed}. Logs: {folder}", flush=True)
    try:
        problems = asyncio.run(run(folder, given.seed, given.turns, given.faults, figures))
    except (KeyboardInterrupt, asyncio.CancelledError):
        sys.exit("Interrupted.")
    for name in [*KINDS, *sorted(figures.keys() - KINDS)]:
        print(f"{figures[name]:>8,}  {name.replace('_', ' ')}")
    if problems:
        sys.exit("\n".join([*problems[:_MOST_SHOWN], f"Problems: {len(problems):,}. The logs are kept in {folder}"]))
    shutil.rmtree(folder)
    print(f"Everything held, in {time.monotonic() - began:.0f} s.")


if __name__ == "__main__":
    main()
