"""The `blackbox` command: a thin layer over the library."""
