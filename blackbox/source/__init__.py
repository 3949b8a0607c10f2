"""The ground of a run: the code that it reached, the files that it read, and the packages that it used."""
