"""The credentials of AWS: keeping them out of a recording, and signing a request again once a fork has changed it.

boto3, LiteLLM and Anthropic's client all sign through botocore.
"""

from __future__ import annotations

from types import ModuleType
from typing import Any

from blackbox.capture.hooks import Original
from blackbox.capture.http.errands import rebuilt
from blackbox.engine.rules import Mode
from blackbox.engine.scope import active, reaching_out
from blackbox.engine.session import Session, session_of

# The sources of credentials that take no request to read.
_ON_THIS_MACHINE = ("env", "shared-credentials-file", "config-file")
_SIGNERS = "aws signers"


def note_signer(original: Original, signer: Any, request: Any) -> Any:
    result = original(signer, request)
    if scope := active():
        session = session_of(scope)
        for name in ("secret_key", "token"):
            session.redactor.learn_field(name, getattr(signer.credentials, name, None))
        if session.may_halt:  # only then can the request be changed
            session.memo.setdefault(_SIGNERS, {})[request.headers.get("Authorization")] = signer
    return result


def signed_again(http: ModuleType, session: Session, original: Any, changed: Any) -> Any:
    """Return the changed request with a signature that fits it, if the original one was signed."""
    signer = session.memo.get(_SIGNERS, {}).pop(original.headers.get("authorization", ""), None)
    if signer is None or changed is original:
        return changed
    from botocore.awsrequest import AWSRequest

    headers = {name: value for name, value in changed.headers.items() if name.startswith(("x-amz", "content-type"))}
    request = AWSRequest(changed.method, str(changed.url), headers, changed.content)
    with reaching_out():
        signer.add_auth(request)
    return rebuilt(http, changed, headers={name.lower(): value for name, value in request.headers.items()})


def load_credentials(original: Original, resolver: Any) -> Any:
    """Find credentials as no part of the run, since where they come from differs between machines.

    A replay asks nobody for them, and does without: it has stand-ins if none are at hand.
    """
    scope = active()
    if scope is None:
        return original(resolver)
    session = session_of(scope)
    if session.rules.mode in (Mode.REPLAY, Mode.OFFLINE):
        resolver = type(resolver)([one for one in resolver.providers if one.METHOD in _ON_THIS_MACHINE])
    with reaching_out():
        credentials = original(resolver)
    if credentials is None and session.rerun:
        from botocore.credentials import Credentials

        return Credentials("<secret:AWS_ACCESS_KEY_ID>", "<secret:AWS_SECRET_ACCESS_KEY>")
    return credentials


def refresh_credentials(original: Original, credentials: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Renew credentials as no part of the run, since that happens by the clock."""
    with reaching_out():
        return original(credentials, *args, **kwargs)
