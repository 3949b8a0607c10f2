"""What a re-run needs of its confinement, going by its recording and its options."""

from __future__ import annotations

import contextlib
import os
from urllib.parse import urlsplit

from blackbox.engine.project import Project
from blackbox.runner.process.proxy import PROVIDERS
from blackbox.runner.spec import RerunSpec
from blackbox.runner.staging import root_of
from blackbox.sandbox.process import Needs
from blackbox.trace.errors import UsageError
from blackbox.trace.origin import relocated
from blackbox.trace.run import Trace

_PROXIES = ("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy")
_NO_SANDBOX = "There is no sandbox here ({why}). To run without one: --no-sandbox"


def needs_of(recording: Trace, project: Project, spec: RerunSpec) -> Needs:
    origin, permissions = relocated(recording), spec.rules.permissions
    how = (origin.get("command") or {}).get("how")
    tools_unseen = how == "proxy"
    insists = None
    if tools_unseen:
        insists = f"Blackbox cannot see this program's tools, so only a sandbox keeps it from acting. {_NO_SANDBOX}"
    elif spec.sandbox:
        insists = _NO_SANDBOX
    root = str(root_of(recording, project.store.folder, spec)) if spec.source else None
    return Needs(
        store=os.path.realpath(project.store.folder),
        folders=tuple(filter(None, (origin.get("folder"), origin.get("workspace"), root))),
        allowed_hosts=permissions.allow_hosts,
        only_hosts=_providers(recording, project) | permissions.allow_hosts if spec.sandbox else None,
        allows_writes=bool(permissions.allow) and not insists,
        loopback=tools_unseen,
        starts_warm=how == "python",
        insists=insists,
    )


def _providers(recording: Trace, project: Project) -> frozenset[str]:
    """Return the host and port of each provider that the recording used or that is set now."""
    urls = [str(step.outcome.get("url", "")) for step in recording.steps if step.kind == "model"]
    urls += [os.environ.get(name, "") for name in (*PROVIDERS, *_PROXIES)]
    with contextlib.suppress(KeyError, UsageError):
        urls.append(project.catalog.ready(project.catalog.roles["judge"]).url or "")
    found = set()
    for url in filter(None, urls):
        with contextlib.suppress(ValueError):
            parts = urlsplit(url)
            found.add(f"{parts.hostname}:{parts.port or (80 if parts.scheme == 'http' else 443)}")
    return frozenset(found)
