"""Telling new input from values that validators have converted already, so that each value is converted once.

A value is *settled* if it is stored, or if it came out of validation. Any other value is *new*.

    rules.py       reads a class's schema, to find the validators that can convert
    values.py      compares a value with its *baseline*, which is the settled value that stood in its place
    outputs.py     recognises a settled value that was copied to another place
    notes.py       keeps the baselines of an object on that object
    runs.py        holds the state of one validation
    guard.py       decides whether one validator may convert one value
    schemas.py     builds a validator with those guards
    hooks.py       makes a class's objects take notes as they are edited

A class without converting validators is left as it is, and costs nothing here.
"""
