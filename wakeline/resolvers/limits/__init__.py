"""The limits on GraphQL operations: each user's request rate, and the sizes of queries and answers.

Start with `admission.py`, which checks an operation before it runs.
"""
