"""The types that are made at start-up from an app's classes."""
