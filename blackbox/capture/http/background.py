"""The model calls of a run that are under way in the background. Each ends when a later request brings its reply."""

from __future__ import annotations

from blackbox.engine.scope import Turn
from blackbox.engine.session import Session
from blackbox.trace.step import Step


class Background:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._turns: dict[int, Turn] = {}
        # The numbers of the steps that the budget has set room aside for.
        self._metered: set[int] = set()

    @staticmethod
    def of(session: Session) -> Background:
        if Background not in session.memo:
            session.memo.setdefault(Background, Background(session))
        background: Background = session.memo[Background]
        return background

    def add(self, turn: Turn) -> None:
        """Keep a call that is about to end without its reply. Its room in the budget stays set aside."""
        self._turns[turn.step.number] = turn
        if turn.metered:
            turn.metered = False
            self._metered.add(turn.step.number)

    def take(self, asker: Step) -> Turn | None:
        """Return the turn of a step whose reply has now come, and count its cost."""
        if asker.number in self._metered and self._session.meter:
            self._metered.remove(asker.number)
            self._session.meter.settle(asker.cost)
        return self._turns.pop(asker.number, None)
