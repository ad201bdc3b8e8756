"""Each module has `rows()`, which yields its comparisons, and a docstring that gives their method."""
