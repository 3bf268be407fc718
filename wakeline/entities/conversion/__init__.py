"""Telling new input from values that validators have converted already, so that each value is converted once.

A value is *settled* if it is stored, or if it came out of validation. Any other value is *new*.

    rules.py       reads a class's schema, to find the validators that can convert
    checks.py      reads a validator's code, to see that it only checks
    values.py      compares a value with its *baseline*, which is the settled value that stood in its place
    outputs.py     recognises a settled value that was copied to another place
    small_values.py  does so for values that have no identity of their own
    notes.py       keeps the baselines of an object on that object
    runs.py        holds the state of one validation
    guard.py       decides whether one validator may convert one value
    whole_models.py  takes back what a model validator does to settled values
    children.py    finds what a model validator does to child entities
    schemas.py     builds a validator with those guards
    hooks.py       makes a class's objects take notes as they are edited

A class without converting validators is left as it is, and costs nothing here.
"""
