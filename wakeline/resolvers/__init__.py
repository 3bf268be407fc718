"""The GraphQL queries, mutations and subscriptions."""
