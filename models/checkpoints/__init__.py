"""Finding a model's files, and reading them without running anything that they ask for."""
