"""The ledger of what models have used and cost, which outlives threads, and the budgets that are checked against it.

A charge is first stored inside the append that logs its request. So it is stored exactly once, and the step needs no
transaction. `posting.py` later moves charges into daily totals, and `reading.py` adds up the totals and the charges
that still wait. Start with `charges.py`.
"""
