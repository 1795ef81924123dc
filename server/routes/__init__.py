"""One module for each interface that clients speak. Each has a `routes` function."""
