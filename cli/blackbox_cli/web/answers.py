"""The latest answers of the Ask page, kept so that a question which is sent twice is paid for once."""

import threading
from collections.abc import Callable
from concurrent.futures import Future

from blackbox.asking import Answer

_MAX_KEPT = 50


class Answers:
    """Holds each answer, or the promise of it, under the id that the client gave its question."""

    def __init__(self) -> None:
        self._by_key: dict[tuple[str, str], Future[Answer]] = {}
        self._lock = threading.Lock()

    def once(self, id: str, question: str, ask: Callable[[], Answer]) -> Answer:
        """Return the answer to this question and id, and call `ask` only if nobody has yet."""
        own: Future[Answer] = Future()
        with self._lock:
            future = self._by_key.setdefault((id, question), own)
            if len(self._by_key) > _MAX_KEPT:
                del self._by_key[next(iter(self._by_key))]
        if future is own:
            try:
                own.set_result(ask())
            except Exception as error:  # whoever waits for it gets the same error
                own.set_exception(error)
        return future.result()

    def find(self, id: str) -> Answer | None:
        """Wait for the answer with this id, or return None if no such question is known."""
        with self._lock:
            future = next((future for (known, _), future in self._by_key.items() if known == id), None)
        return future.result() if future else None
