"""A call of a model on Amazon Bedrock, whatever client sent it. The model is in the path, and a stream is binary."""

from __future__ import annotations

from typing import Any
from urllib.parse import quote

from blackbox.capture.http.errands import rebuilt
from blackbox.capture.http.exchange import HttpExchange
from blackbox.capture.http.reading import BEDROCK_PATH
from blackbox.trace.content import dumps, loads
from blackbox.trace.providers import WRITABLE, Reply, Usage, eventstream, sse


class BedrockExchange(HttpExchange):
    def _asks_for_stream(self) -> bool:
        return bool(self.request.url.path.endswith("-stream"))

    def _with_changes(self, body: dict[str, Any], model: str | None) -> Any:
        url = self.request.url
        if model and (path := BEDROCK_PATH.search(url.path)):
            url = url.copy_with(path=f"{url.path[: path.start()]}/model/{quote(model, safe='')}/{path['action']}")
            del body["model"]
        return rebuilt(self._http, self.request, url=url, content=dumps(body))

    def _decoded_body(self) -> bytes:
        body = super()._decoded_body()
        if eventstream.MEDIA_TYPE not in self._response.headers.get("content-type", ""):
            return body
        return "".join(sse.event(event, named=False) for event in eventstream.events_in(body)).encode()

    def _ending_fields(self, outcome: dict[str, Any], reply: Reply, *, partial: bool) -> dict[str, Any]:
        counts = [outcome.get("headers", {}).get(f"x-amzn-bedrock-{way}-token-count") for way in ("input", "output")]
        if reply.usage is None and counts[0]:
            reply.usage = Usage(int(counts[0]), int(counts[1] or 0))
        return super()._ending_fields(outcome, reply, partial=partial)

    def _outcome_to_serve(self) -> dict[str, Any]:
        """Return the turn's outcome. A changed reply is written whole, since nothing in the body asks for a stream."""
        outcome = super()._outcome_to_serve()
        is_whole = outcome.get("status") == 200 and isinstance(outcome["body"], str) and not outcome.get("stream")
        if not (is_whole and self._asks_for_stream()):
            return outcome
        asked = self.turn.call.request.body.value
        events = WRITABLE[asked["api"]].stream(loads(outcome["body"]), asked["params"])
        return outcome | {"headers": {"content-type": eventstream.MEDIA_TYPE}, "stream": True, "body": events}

    def served_pieces(self) -> list[bytes]:
        pieces = super().served_pieces()
        if not self._outcome_to_serve().get("stream"):
            return pieces
        in_chunks = not self.request.url.path.endswith("/converse-stream")
        events = sse.payloads(b"".join(pieces).decode())
        return [eventstream.frame_of(event, in_chunk=in_chunks) for event in events]
