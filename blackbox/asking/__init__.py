"""Questions about the store, answered from its rows."""

from typing import TYPE_CHECKING

from blackbox.exports import load_on_first_use

if TYPE_CHECKING:
    from blackbox.asking.answering import Answer, ask
    from blackbox.asking.queries import matching_steps
    from blackbox.asking.selection import outcome_of
else:
    __getattr__ = load_on_first_use(__name__)

__all__ = ["Answer", "ask", "matching_steps", "outcome_of"]
