"""Pipelines: wiring them, running them, and the workers of nodes that run in other processes."""
