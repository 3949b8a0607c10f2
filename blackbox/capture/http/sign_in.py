"""Cookies and tokens in a fork: the agent is served stand-ins, and a live request gets real ones.

No cookie or token is stored, so a served response has a placeholder in place of each. The agent's client keeps that as
it would the real thing, and sends it where it would. Only when a live request carries one is the request that gave it
really made, and the placeholder replaced with what the server gives now:

    served   GET /start       Set-Cookie: sid=<secret:9f2c41d0>
    errand   GET /start       Set-Cookie: sid=Qp77
    live     GET /orders/B-2  Cookie: sid=Qp77

If that request may not be made again, the live one is held. It is never sent signed out.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any
from urllib.parse import parse_qsl, quote

from blackbox.capture.http.errands import Errands, rebuilt
from blackbox.engine.call import Call
from blackbox.engine.session import Session
from blackbox.store.redaction import Redactor
from blackbox.store.secrets import PLACEHOLDER, placeholder
from blackbox.trace.content import parse_if_json
from blackbox.trace.step import Step

# Where in a response a credential stands: ("cookie", name), ("header", name), or "body" and a path of keys.
Place = tuple[str | int, ...]

# A secret that no variable holds, as it is or quoted for a URL.
_STAND_IN = re.compile(r"(?:<|%3C)secret(?::|%3A)([0-9a-f]{8})(?:>|%3E)", re.IGNORECASE)
# These grants give a token and change nothing. A code is good only once, and a refresh token may be.
_REPEATABLE_GRANTS = ("client_credentials", "password", "jwt-bearer", "token-exchange")
# Load balancers and bot filters set these, and no session rests on them.
_NO_SESSION = re.compile(r"__cf|_cfuvid|AWSALB|ARRAffinity|GCLB")
_SESSION_NAME = re.compile(r"sess|sid|auth|token|login", re.IGNORECASE)
_XML_SECRET = re.compile(r"<(SecretAccessKey|SessionToken)>([^<]+)<")


class SignedOut(Exception):
    """A request needs a credential that cannot be had. The argument names the step that gave it, or the secret."""


def grant_in(request: Any) -> str | None:
    """Return the kind of OAuth grant that a request for a token names, or None for any other request."""
    if request.method != "POST" or len(request.content) > 1 << 16 or b"grant_type" not in request.content:
        return None
    text = request.content.decode(errors="replace")
    fields = parse_if_json(text)
    grant = (fields if isinstance(fields, dict) else dict(parse_qsl(text))).get("grant_type")
    return grant.rpartition(":")[2] if isinstance(grant, str) else None


def only_signs_in(request: Any) -> bool:
    return grant_in(request) in _REPEATABLE_GRANTS


def made_up_token(call: Call) -> dict[str, Any]:
    """Return the outcome for a request for a token that the recording lacks, because its process had one already."""
    token = f"<secret:{call.request.key.hex()[:8]}>"
    body = f'{{"access_token": "{token}", "token_type": "Bearer", "expires_in": 3600}}'
    return {"status": 200, "headers": {"content-type": "application/json"}, "body": body, "made_up": True}


def learn_from_xml(redactor: Redactor, body: str) -> None:
    """Teach the redactor the temporary keys in an answer of AWS's token service."""
    for name, value in _XML_SECRET.findall(body):
        redactor.learn_field(name, value)


def cookies_to_store(request: Any, response: Any) -> dict[str, list[str]]:
    """Return the names of the cookies that were sent, and those that were set, with placeholders and no expiry."""
    given = []
    for header in response.headers.get_list("set-cookie"):
        pair, *attributes = (part.strip() for part in header.split(";"))
        name, _, value = pair.partition("=")
        kept = [one for one in attributes if one.lower().startswith(("path=", "domain=", "secure", "max-age=0"))]
        if not _NO_SESSION.match(name):
            given.append("; ".join([f"{name}={value and placeholder(value, None)}", *kept]))
    found = {"given": given, "sent": sorted(_cookie_names(request))}
    return {f"cookie_{which}": cookies for which, cookies in found.items() if cookies}


def _cookie_names(request: Any) -> set[str]:
    pairs = (pair for header in request.headers.get_list("cookie") for pair in header.split(";"))
    return {pair.partition("=")[0].strip() for pair in pairs}


def _values_in(cookies: list[str], headers: Any, body: Any) -> dict[Place, str]:
    """Return each text of a response that could be a credential, by its place."""
    found: dict[Place, str] = {("header", name): value for name, value in headers.items()}
    for cookie in cookies:
        name, _, value = cookie.partition(";")[0].partition("=")
        found["cookie", name.strip()] = value.strip()
    return found | dict(_texts_in(parse_if_json(body), ("body",)))


def _texts_in(tree: Any, place: Place) -> Iterator[tuple[Place, str]]:
    if isinstance(tree, str):
        yield place, tree.strip()
    elif isinstance(tree, dict | list):
        for key, item in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from _texts_in(item, (*place, key))


def _stand_ins_in(request: Any, *, in_body: bool = True) -> list[str]:
    texts = [str(request.url), *request.headers.values()]
    if in_body and b"secret" in request.content:
        texts.append(request.content.decode(errors="replace"))
    return [f"<secret:{mark}>" for mark in dict.fromkeys(_STAND_IN.findall("\n".join(texts)))]


@dataclass(eq=False)
class _Served:
    """A request that the agent made and that was not sent."""

    request: Any
    name: str
    writes: bool
    may_repeat: bool
    # The placeholders in its response.
    gave: dict[str, Place]
    # It has been sent since.
    is_made: bool = False


class SignIns:
    """What one run has been served, and the real credentials that it has had since."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._served: list[_Served] = []
        self._givers: dict[str, _Served] = {}
        self._fresh: dict[str, str] = {}

    @staticmethod
    def of(session: Session) -> SignIns:
        if "sign-ins" not in session.memo:
            session.memo.setdefault("sign-ins", SignIns(session))
        sign_ins: SignIns = session.memo["sign-ins"]
        return sign_ins

    def note_served(self, request: Any, call: Call, outcome: dict[str, Any]) -> None:
        """Keep a served request, if it gave a credential or changed the session that a cookie stands for."""
        body = outcome.get("body") if "<secret:" in str(outcome.get("body")) else None
        texts = _values_in(outcome.get("cookie_given", []), outcome.get("headers", {}), body)
        gave = {text: place for place, text in texts.items() if _STAND_IN.fullmatch(text)}
        may_repeat = not call.writes or (call.effect == "write" and call.name in self._session.rules.permissions.allow)
        if grant_in(request) == "refresh_token" and ("body", "refresh_token") not in texts and "made_up" not in outcome:
            may_repeat = True  # the server gave no new one, so the old one stays good
        if gave or (call.writes and "cookie" in request.headers):
            served = _Served(request, call.name, call.writes, may_repeat, gave)
            self._served.append(served)
            self._givers |= {stand_in: served for stand_in in gave if stand_in not in self._givers}

    def can_replace(self, stand_in: str) -> bool:
        return stand_in in self._givers

    def around(self, http: ModuleType, errands: Errands[Any], *, in_body: bool) -> Errands[Any]:
        """Run errands that end with the request to send, with real credentials in each. Raise `SignedOut` otherwise.

        Without `in_body`, that request's body needs none: a prompt may quote a token, but does not sign in with it.
        """
        response = None
        while True:
            try:
                errand = errands.send(response)
            except StopIteration as done:
                return (yield from self._signed_in(http, done.value, in_body=in_body))
            response = yield (yield from self._signed_in(http, errand))

    def _signed_in(self, http: ModuleType, request: Any, *, in_body: bool = True) -> Errands[Any]:
        for stand_in in _stand_ins_in(request, in_body=in_body):
            if stand_in in self._givers and stand_in not in self._fresh:
                yield from self._renew(http, stand_in)
        request = self.with_fresh(http, request, in_body=in_body)
        if left := _STAND_IN.search("\n".join(request.headers.values())):
            raise SignedOut(left.group())
        return request

    def _renew(self, http: ModuleType, stand_in: str) -> Errands[None]:
        """Make the request that gave a credential. For a cookie, so are those that wrote in its session, as a login."""
        giver = self._givers[stand_in]
        needed = [giver]
        if giver.gave[stand_in][0] == "cookie":
            needed += [one for one in self._served if one.writes and stand_in in _stand_ins_in(one.request)]
        needed = [one for one in needed if not one.is_made]
        if forbidden := next((one for one in needed if not one.may_repeat), None):
            self._fresh[stand_in] = self._still_at_hand(stand_in, forbidden)
            return
        for served in needed:
            if served.is_made:  # for another credential that an earlier one carries
                continue
            request = yield from self._signed_in_again(http, served)
            response = yield request
            if response is None or response.status_code >= 400:
                raise SignedOut(served.name)
            texts = _values_in(response.headers.get_list("set-cookie"), response.headers, response.text)
            for given, place in served.gave.items():
                if texts.get(place):
                    self._session.redactor.learn_field("token", texts[place])
                    self._fresh[given] = texts[place]
            served.is_made = True
        if stand_in not in self._fresh:
            raise SignedOut(giver.name)

    def _signed_in_again(self, http: ModuleType, served: _Served) -> Errands[Any]:
        """Return a served request with what earlier ones gave. What it gave itself, it cannot have needed."""
        earlier = self._served[: self._served.index(served)]
        for stand_in in _stand_ins_in(served.request):
            if self._givers.get(stand_in) in earlier and stand_in not in self._fresh:
                yield from self._renew(http, stand_in)
        # It goes through the client of the live request, which may be of the other httpx.
        return self.with_fresh(http, rebuilt(http, served.request, url=str(served.request.url)))

    def _still_at_hand(self, stand_in: str, forbidden: _Served) -> str:
        """Return the recorded credential itself, which the process that recorded the run may still have."""
        for secret, mask in self._session.redactor.known.items():
            if mask == stand_in:
                return secret
        raise SignedOut(forbidden.name)

    def with_fresh(self, http: ModuleType, request: Any, *, in_body: bool = True) -> Any:
        """Return the request with the real credentials that have been had so far."""
        if not self._fresh or self._fresh.keys().isdisjoint(_stand_ins_in(request, in_body=in_body)):
            return request

        def real(match: re.Match[str]) -> str:
            value = self._fresh.get(f"<secret:{match[1]}>")
            if value is None:
                return match.group()
            return quote(value, safe="") if "%" in match.group() else value

        headers: dict[str, str | None] = {}
        for name, value in request.headers.items():
            if _STAND_IN.search(value):
                bare = re.sub(f'"({PLACEHOLDER.pattern})"', r"\1", value) if name == "cookie" else value
                headers[name] = _STAND_IN.sub(real, bare)  # a cookie jar may have put it in quotes
        content = _STAND_IN.sub(real, request.content.decode("latin-1")).encode("latin-1") if in_body else None
        return rebuilt(http, request, url=_STAND_IN.sub(real, str(request.url)), content=content, headers=headers)

    def require_cookies_of_served_tools(self, request: Any) -> None:
        """Raise `SignedOut` if the request lacks a session's cookie that was set inside a tool which did not run."""
        has, recording = _cookie_names(request), self._session.recording
        for step in self._session.trace.steps if recording else ():
            if step.kind != "http" or step.executed or step.parent is None or _host_of(step) != request.url.host:
                continue
            for cookie in step.outcome.get("cookie_given", ()):
                name, _, value = cookie.partition(";")[0].partition("=")
                if value and name not in has and value not in self._givers and self._is_sent_back(name, step):
                    raise SignedOut(step.name)

    def _is_sent_back(self, name: str, giver: Step) -> bool:
        """Say whether the agent's client keeps this cookie. Where no recorded request shows it, that is a guess."""
        assert self._session.recording
        host = _host_of(giver)
        steps = [step for step in self._session.recording.steps if step.kind == "http" and _host_of(step) == host]
        if any(name in step.outcome.get("cookie_sent", ()) for step in steps):
            return True
        was_last = not steps or steps[-1].request.key == giver.request.key
        return was_last and (giver.writes or bool(_SESSION_NAME.search(name)))


def _host_of(step: Step) -> str:
    return str(step.request.body.value["params"]["host"])
