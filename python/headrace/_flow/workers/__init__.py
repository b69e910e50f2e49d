"""Nodes that run in other processes. docs/architecture.md says how the parts fit."""
