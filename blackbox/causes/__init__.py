"""Finding where runs differ, and which step caused a failure."""
