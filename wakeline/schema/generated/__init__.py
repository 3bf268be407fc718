"""The GraphQL types that are generated at start-up from an app's classes.

Start with `app_types.py`, which picks a converter for each annotation. A converter (`converters.py`) knows a value's
GraphQL types and converts the value in both directions. `resolvers/generated.py` adds the queries and mutations.
"""
