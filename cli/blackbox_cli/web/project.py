"""The route that shows a run's project on this machine. Nothing of it goes into an exported page.

All that names a local path, or shows more of the source than its cited lines, is here and not in the run's findings.
"""

from typing import Any

from fastapi import APIRouter

from blackbox.causes import quotes_of
from blackbox.runner import local_root
from blackbox.source import ProjectToday
from blackbox.trace import Site, Trace
from blackbox_cli.web.findings import notes_on_page, sites_of_causes
from blackbox_cli.web.run_cache import Runs
from blackbox_cli.web.schemas import JsonResponse

router = APIRouter(tags=["read"])

_LINES_AROUND = 4
_MAX_LINE_LENGTH = 2000


@router.get("/runs/{run}/project")
def get_project(runs: Runs, run: str) -> JsonResponse:
    """Get the source around a run's causes, the diffs of its fixes, and what has been edited in its files since."""
    trace = runs.view(run).trace
    sites = sites_of_causes(trace)
    answer = {
        "excerpts": {str(site): _excerpt(trace, site) for site in sites},
        "redacted": sorted({site.file for site in sites if trace.source and not trace.source.is_exact(site.file)}),
        "quotes": {note["quotes"]: quotes_of(trace, note) for note in notes_on_page(trace) if note.get("quotes")},
    }
    return JsonResponse(answer | _describe_today(trace, sites))


def _excerpt(trace: Trace, site: Site) -> list[tuple[int, str]]:
    """Return the recorded lines around a site, each with its number, without empty ones at either end."""
    if not (trace.source and trace.source.is_whole):
        return []
    lines = trace.source.lines(site.file)
    numbers = range(max(site.line - _LINES_AROUND, 1), min(site.line + _LINES_AROUND, len(lines)) + 1)
    filled = [number for number in numbers if lines[number - 1].strip()]
    if site.line not in filled:
        return []
    return [(number, lines[number - 1][:_MAX_LINE_LENGTH].rstrip()) for number in range(filled[0], filled[-1] + 1)]


def _describe_today(trace: Trace, sites: list[Site]) -> dict[str, Any]:
    """Return the project's `root`, its `edited` files, and what has become of the cited `lines` in those."""
    root = local_root(trace)
    if root is None:
        return {"root": None, "edited": {}, "lines": {}}
    today = ProjectToday(trace, root)
    lines = {}
    if today.edited:
        of_steps = [site for step in trace.steps for site in (step.called_at, step.defined_at) if site]
        for site in {*sites, *of_steps}:
            if found := today.find(site):
                lines[str(site)] = found._asdict()
    return {"root": root.as_posix(), "edited": today.edited, "lines": dict(sorted(lines.items()))}
