"""Opening, running and profiling models."""
