"""Building a model by hand, and operators written in Python."""
