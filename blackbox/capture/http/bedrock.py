"""A call of a model on Amazon Bedrock, whatever client sent it. The model is in the path, and a stream is binary."""

from __future__ import annotations

from typing import Any

from blackbox.capture.http.exchange import HttpExchange
from blackbox.trace.content import loads
from blackbox.trace.providers import Reply, Usage, eventstream, format_of, sse


class BedrockExchange(HttpExchange):
    def _asks_for_stream(self) -> bool:
        return bool(self.request.url.path.endswith("-stream"))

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
        """Return the turn's outcome. A changed reply is written whole if nothing in the body asks for a stream."""
        outcome = super()._outcome_to_serve()
        if not (outcome.get("status") == 200 and isinstance(outcome["body"], str) and self._asks_for_stream()):
            return outcome
        if not outcome.get("stream"):
            asked = self.turn.call.request.body.value
            events = format_of(asked["api"]).stream(loads(outcome["body"]), asked["params"])
            outcome = outcome | {"stream": True, "body": events}
        return outcome | {"headers": outcome["headers"] | {"content-type": eventstream.MEDIA_TYPE}}

    def served_pieces(self) -> list[bytes]:
        pieces = super().served_pieces()
        if not self._outcome_to_serve().get("stream"):
            return pieces
        in_chunks = not self.request.url.path.endswith("/converse-stream")
        events = sse.payloads(b"".join(pieces).decode())
        return [eventstream.frame_of(event, in_chunk=in_chunks) for event in events]
