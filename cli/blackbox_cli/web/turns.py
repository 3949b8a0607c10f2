"""The other turns of a run's session: what each was asked, and what it answered."""

from __future__ import annotations

import contextlib
from typing import Any

from blackbox.store import Store
from blackbox.trace import StoreError, Summary, Trace, read_dialogue
from blackbox_cli.render.conversation import answer_of, question_of
from blackbox_cli.web.transcript import ContentWriter
from blackbox_cli.web.views import summarize_run

_TURNS_ON_EACH_SIDE = 20
# Of a longer turn, only the start is read, and its output stands for its last reply.
_STEPS_READ = 60


def describe_session(store: Store, run: Summary) -> dict[str, Any]:
    """Return the turns just `before` and `after` a run, its `place` from 1 and their `count`."""
    turns, index = _place_in_session(store, run)
    if index is None:
        return {"place": 1, "count": 1, "before": [], "after": []}
    before = turns[max(0, index - _TURNS_ON_EACH_SIDE) : index]
    after = turns[index + 1 : index + 1 + _TURNS_ON_EACH_SIDE]
    return {
        "place": index + 1,
        "count": len(turns),
        "before": [_describe_turn(store, turn) for turn in before],
        "after": [_describe_turn(store, turn) for turn in after],
    }


def load_earlier_turn(store: Store, run: Summary) -> Trace | None:
    """Return the turn of the run's session that came just before it."""
    turns, index = _place_in_session(store, run)
    return store.load(turns[index - 1].id) if index else None


def _place_in_session(store: Store, run: Summary) -> tuple[list[Summary], int | None]:
    """Return a session's turns and the run's index. A fork stands in the place of the run that it was forked from."""
    if run.session is None:
        return [], None
    turns = store.runs(session=run.session, forks=False)[::-1]
    turns.sort(key=lambda turn: turn.started_at)  # logs may have been imported in any order
    return turns, next((index for index, turn in enumerate(turns) if turn.id in (run.id, run.parent)), None)


def _describe_turn(store: Store, turn: Summary) -> dict[str, Any]:
    opening = Trace()
    with contextlib.suppress(StoreError):  # one damaged turn must not hide the others
        _, opening = store.opening(turn.id, _STEPS_READ)
    writer = ContentWriter()
    questions: list[dict[str, Any]] = []
    replies: list[str] = []
    for exchange in read_dialogue(opening.steps):
        if exchange.step.parent:
            continue
        if exchange.step.kind == "user" and not replies:
            questions.append(writer.words((exchange.step.plain_output or {}).get("result", "")))
        if exchange.reply is None:
            continue
        if not replies:
            heard = [said.message for said in exchange.heard if said.message.role == "user" and not said.history]
            questions += map(writer.message, heard)
        replies.append(exchange.reply.text)
    answer = answer_of(turn)
    if opening.ending and replies and replies[-1].strip():
        answer = replies[-1]
    return summarize_run(turn) | {
        "question": questions[-1] if questions else writer.words(question_of(opening)),
        "answer": None if answer is None else writer.words(answer),
    }
