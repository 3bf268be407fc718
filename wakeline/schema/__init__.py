"""The GraphQL types that queries, mutations and subscriptions return.

Start with `turns.py` for a typical type, then read `reader.py`, through which every type loads its data. The
`generated` package makes the types of an app's own classes.

The docstrings of types and fields here are served to API users as the schema's descriptions.
"""
