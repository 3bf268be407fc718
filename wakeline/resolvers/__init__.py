"""The GraphQL queries, mutations and subscriptions.

A resolver takes its input, calls the layers below, and shapes the answer with the types in `wakeline.schema`. Start
with `build_schema.py`, which puts the schema together, then read `turn_mutations.py`.
"""
