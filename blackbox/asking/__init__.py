"""Questions about the store, answered from its rows."""

from blackbox.asking.answering import Answer, ask

__all__ = ["Answer", "ask"]
