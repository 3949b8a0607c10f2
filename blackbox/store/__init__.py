"""Content-addressed SQLite, its migrations, and the redaction that comes before it. See docs/store.md."""

from blackbox.store.store import Store, load

__all__ = ["Store", "load"]
