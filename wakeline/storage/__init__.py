"""The Store protocol with its implementations."""
