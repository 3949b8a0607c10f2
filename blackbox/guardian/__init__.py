"""Supervising live runs. A model may advise; only the fixed policy acts."""

from typing import TYPE_CHECKING

from blackbox.exports import load_on_first_use

if TYPE_CHECKING:
    from blackbox.guardian.alerts import Channel, describe_channel, list_channels, require_apprise, send_alert
    from blackbox.guardian.approvals import answer_decision, lower_level, plan_resume
    from blackbox.guardian.commands import record_command
    from blackbox.guardian.forensics import AlertQuestion, alerts_of
    from blackbox.guardian.graph import GRAPH_FORMATS, Graph, write_to_neo4j
    from blackbox.guardian.incidents import acknowledge, incident_report, list_incidents
    from blackbox.guardian.paused import list_paused_runs
    from blackbox.guardian.resuming import require_resumable
    from blackbox.guardian.scan import scan_run
    from blackbox.guardian.settings import Guardian, resolve_guardian
    from blackbox.guardian.watcher import Watcher, count_resumes, list_live_runs, stop_run
else:
    __getattr__ = load_on_first_use(__name__)

__all__ = [
    "GRAPH_FORMATS",
    "AlertQuestion",
    "Channel",
    "Graph",
    "Guardian",
    "Watcher",
    "acknowledge",
    "alerts_of",
    "answer_decision",
    "count_resumes",
    "describe_channel",
    "incident_report",
    "list_channels",
    "list_incidents",
    "list_live_runs",
    "list_paused_runs",
    "lower_level",
    "plan_resume",
    "record_command",
    "require_apprise",
    "require_resumable",
    "resolve_guardian",
    "scan_run",
    "send_alert",
    "stop_run",
    "write_to_neo4j",
]
