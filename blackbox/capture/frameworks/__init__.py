"""The hooks for each agent framework. None imports its framework: the table of patches waits until the program has."""
