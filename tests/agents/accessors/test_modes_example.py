import runpy
from pathlib import Path


async def test_the_example_runs_its_handler_twice_and_each_call_once(capsys):
    await runpy.run_path(str(Path(__file__).parents[3] / "examples/modes.py"))["main"]()
    assert capsys.readouterr().out.splitlines() == [
        "The handler starts",
        "Approving waive {'loan': 'Emma', 'amount': 4}",
        "The handler starts",
        "Appeal 1: you now owe 2",
        "Calls: ['adviser', 'waive']",
    ]
