"""The pytest plugin. It stands apart from `blackbox`, since many a project has a folder of tests by that name."""
