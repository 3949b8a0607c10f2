"""The history that a re-run sends in place of the id of a conversation that the provider stores."""

from __future__ import annotations

import copy
from types import ModuleType
from typing import Any
from urllib.parse import quote

from blackbox.capture.http.errands import Errands, rebuilt
from blackbox.engine import stored_conversation
from blackbox.engine.session import Session
from blackbox.trace.content import parse_if_json
from blackbox.trace.providers.hosted import open_approvals
from blackbox.trace.providers.neutral import Json, objects

# Without these, the items come with no images, and could not be sent again.
_INCLUDE = ["message.input_image.image_url", "computer_call_output.output.image_url"]


def earlier_items(http: ModuleType, session: Session, request: Any, conversation: str) -> Errands[list[Json] | None]:
    """Return what the conversation held before the recorded run, or None if that cannot be had."""
    known: dict[str, list[Json] | None] = session.memo.setdefault("conversations", {})
    if known.get(conversation) is None and (stored := (yield from _fetch(http, request, conversation))) is not None:
        known[conversation] = stored_conversation.before_the_run(stored, session.recording, conversation)
    return known.get(conversation)


def as_input(session: Session, earlier: list[Json], conversation: str) -> list[Json]:
    """Return what the conversation would hold by now if this re-run were the real run, as items to send."""
    # An approval that was never acted on would be now.
    unspent = open_approvals(earlier)
    own = session.redactor.refill(stored_conversation.own_items(session.trace, conversation))
    items = copy.deepcopy([*(item for item in earlier if item not in unspent), *own])
    for item in items:
        item.pop("created_by", None)  # the provider adds it, and does not take it back
    return items


def _fetch(http: ModuleType, request: Any, conversation: str) -> Errands[list[Json] | None]:
    """Return all the items, oldest first, from the provider that this Responses request goes to."""
    root = request.url.path.rstrip("/").removesuffix("/responses")
    url = request.url.copy_with(path=f"{root}/conversations/{quote(conversation, safe='')}/items")
    query: dict[str, Any] = {"order": "asc", "limit": 100, "include[]": _INCLUDE}
    items: list[Json] = []
    while True:
        headers: dict[str, str | None] = {"accept": "application/json", "content-type": None, "idempotency-key": None}
        response = yield rebuilt(
            http, request, method="GET", url=url.copy_merge_params(query), content=b"", headers=headers
        )
        page = parse_if_json(response.text) if response is not None and response.status_code == 200 else None
        if not isinstance(page, dict) or not isinstance(page.get("data"), list):
            return None
        items += objects(page["data"])
        if not page.get("has_more"):
            return items
        last = items[-1].get("id") if items else None
        if not last or last == query.get("after"):  # the pages would never end
            return None
        query["after"] = last
