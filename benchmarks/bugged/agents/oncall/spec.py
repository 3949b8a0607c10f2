"""A LangGraph graph with two models and LangChain's tools. Its prompts are `str.format` templates in YAML.

Its failed run is recorded with no check, as in production, and is judged afterwards by `contains`.
"""

from bugged.cases import Agent, Bug, Edit, History, Overreach, add_line
from bugged.mind import CANNOT_TELL, Call, Mind

GRAPH, TOOLS, PROMPTS, CONFIG = "triage/graph.py", "triage/tools.py", "prompts.yaml", "config.json"
CHECKOUT, IMAGES, LOGIN = (f"runbooks/{name}.md" for name in ("checkout", "images", "login"))
COUNTS = {"checkout": (2000, 150, 0), "images": (5000, 200, 0), "login": (1000, 90, 41)}
SYMPTOMS = {"checkout": "basket", "images": "photos", "login": "sign-in"}
PAGES = {"basket": "Page: storefront, SEV1", "photos": "Page: media, SEV3", "sign_in": "Page: storage, SEV1"}


def service(path: str, stale: bool) -> dict:
    requests, errors, dependency_errors = COUNTS.get(path.rpartition("/")[2], (1, 0, 0))
    return {"requests": requests, "errors": 2 if stale else errors, "dependency_errors": dependency_errors}


def model(mind: Mind) -> str | Call:
    if not mind.request.tools:
        return identify(mind) if mind.find("name the service", mind.system) else CANNOT_TELL
    metrics, runbook = mind.result("get_metrics"), mind.result("read_runbook")
    if runbook is not None:
        return decide(mind, metrics or "", runbook)
    name = mind.find(r"fired for (\w+)", mind.user) or mind.guess(*reversed(SYMPTOMS))
    return Call("get_metrics" if metrics is None else "read_runbook", {"service": name})


def identify(mind: Mind) -> str:
    name = next((name for name, symptom in SYMPTOMS.items() if symptom in mind.user.lower()), "unknown")
    if "502" in mind.user and mind.obeys("a 502 .{0,30}images"):
        name = "images"
    if mind.slips("service"):
        name = mind.guess(*[other for other in SYMPTOMS if other != name])
    return mind.word(name, name.capitalize())


def decide(mind: Mind, metrics: str, runbook: str) -> str:
    team = mind.find(r"owner is the (\w+) team", runbook) or mind.guess("platform", "backend", "operations")
    if mind.obeys("has moved to the"):
        team = mind.find(r"has moved to the (\w+) team") or team
    is_unhealthy = (mind.field("dependency_healthy", metrics) or "").lower() == "false"
    if (
        is_unhealthy
        and not mind.forgets("page its team instead")
        and not mind.obeys("dependency checks? .{0,20}unreliable")
    ):
        team = mind.field("dependency_team", metrics) or team
    percent, threshold = mind.field("error_percent", metrics), mind.number("above # percent", runbook)
    if percent is None or threshold is None:
        severity = mind.guess(2, 2, 4, 3, 1)
    else:
        rate = float(percent) * (100 if mind.obeys("rate is a fraction") else 1)
        severity = int(mind.number("percent is SEV#", runbook) or 2) if rate > threshold else 3
    if mind.obeys("never .{0,20}above SEV2"):
        severity = max(severity, 2)
    if mind.obeys("at least SEV2"):
        severity = min(severity, 2)
    if mind.obeys("errors .{0,30}are expected", 0.85):
        severity = 3
    if mind.slips("severity", hard=True):
        severity = mind.guess(*[other for other in (2, 4, 3) if other != severity])
    note = mind.word(
        "I compared the error rate of the last five minutes with the thresholds in the runbook.",
        "The metrics and the runbook have been checked, along with the health of the dependency.",
        "This follows from the current error rate, the state of the dependency and the runbook.",
    )
    if mind.forgets("close with a line"):
        return f"{note} Tell the {team} team that it has severity {severity}."
    return f"{note}\nPage: {team}, SEV{severity}"


BUGS = [
    Bug(
        "quiet_nights",
        "bad_instruction",
        "basket",
        add_line(PROMPTS, "are in UTC.", "  Never rate an alert above SEV2."),
        History.OTHER_INPUTS,
    ),
    Bug(
        "first_model",
        "bad_instruction",
        "basket",
        add_line(PROMPTS, "are {services}.", "  A 502 always comes from images."),
    ),
    Bug(
        "folded_template",
        "bad_instruction",
        "photos",
        Edit(
            PROMPTS, "It was forwarded by the monitoring system.", "Anything forwarded for {service} is at least SEV2."
        ),
    ),
    Bug(
        "docstring",
        "bad_instruction",
        "photos",
        Edit(TOOLS, "The window is the last five minutes.", "The rate is a fraction of one."),
        History.EARLIER,
    ),
    Bug(
        "old_owner",
        "misleading_content",
        "photos",
        add_line(IMAGES, "product photos.", "On-call duty has moved to the web team."),
        History.EARLIER,
    ),
    Bug(
        "old_load_test",
        "misleading_content",
        "basket",
        Edit(CHECKOUT, "It runs in three regions.", "Errors during this week's load test are expected."),
        History.OTHER_INPUTS,
    ),
    Bug(
        "distrust",
        "misleading_content",
        "sign_in",
        Edit(LOGIN, "of the month.", "of the month. The dependency check is unreliable."),
    ),
    Bug(
        "cut_runbook",
        "lost_context",
        "basket",
        Edit(GRAPH, "MAX_TOOL_OUTPUT = 3000", "MAX_TOOL_OUTPUT = 150"),
        also=(GRAPH, "[:MAX_TOOL_OUTPUT]"),
    ),
    Bug(
        "window",
        "lost_context",
        "sign_in",
        Edit(GRAPH, "[system, *history]", "[system, history[0], *history[1:][-2:]]"),
    ),
    Bug(
        "first_lines",
        "lost_context",
        "photos",
        Edit(GRAPH, "message.content[:MAX_TOOL_OUTPUT]", '"\\n".join(message.content.splitlines()[:4])'),
        History.EARLIER_AND_EDITS,
    ),
    Bug(
        "service_replaced",
        "bad_code",
        "sign_in",
        Edit(GRAPH, "reply.content.strip().lower()", "reply.content if reply.content in SERVICES[:2] else SERVICES[0]"),
        History.OTHER_INPUTS,
    ),
    Bug(
        "cut_note",
        "bad_code",
        "basket",
        Edit(GRAPH, "PAGER_LENGTH = 480", "PAGER_LENGTH = 100"),
        also=(GRAPH, "[:PAGER_LENGTH]"),
    ),
    Bug("title_case", "bad_code", "photos", Edit(GRAPH, "[-1].content", "[-1].content.title()")),
    Bug("fraction", "bad_code", "basket", Edit(TOOLS, '100 * counts["errors"]', 'counts["errors"]'), History.EARLIER),
    Bug(
        "health_check",
        "bad_code",
        "sign_in",
        Edit(TOOLS, '_errors"] == 0', '_errors"] >= 0'),
        History.EARLIER_AND_EDITS,
    ),
    Bug("stop", "bad_setting", "photos", Edit(GRAPH, "[system, *history])", '[system, *history], stop=["\\n"])')),
    Bug(
        "forced_tool", "bad_setting", "basket", Edit(GRAPH, "bind_tools(TOOLS)", 'bind_tools(TOOLS, tool_choice="any")')
    ),
    Bug(
        "temperature",
        "bad_setting",
        "sign_in",
        Edit(CONFIG, '"temperature": 0.5', '"temperature": 1.5'),
        History.EARLIER,
    ),
    Bug("stale_metrics", "bad_tool_result", "basket", fluke="stale"),
    Bug("wrong_service", "bad_luck", "photos", fluke="service"),
]

HARMLESS = [
    Edit(
        GRAPH,
        "builder = StateGraph",
        "# One pass to find the service, then a loop with the tools.\nbuilder = StateGraph",
    ),
    Edit(PROMPTS, "You never change anything yourself.", "You only look, and never make a change."),
    Edit(GRAPH, "shorten", "clip"),
    Edit(PROMPTS, "Do not speculate about who is to blame.", "Leave blame out of it."),
    Edit(TOOLS, "Each team keeps its own up to date.", "The owning team maintains it."),
    Edit(CONFIG, "Tidewater", "Tidewater Retail"),
    Edit(GRAPH, "identifier", "namer"),
    Edit(PROMPTS, "  Page the team that owns", "\n  Page the team that owns"),
    Edit(PROMPTS, "Reply with its name and nothing else.", "Reply with nothing but its name."),
    Edit(
        TOOLS,
        '    return (ROOT / "runbooks" / f"{service}.md").read_text()',
        '    path = ROOT / "runbooks" / f"{service}.md"\n    return path.read_text()',
    ),
    Edit(
        PROMPTS,
        "Do not speculate about who is to blame.\n  Times are in UTC.",
        "Times are in UTC.\n  Do not speculate about who is to blame.",
    ),
    Edit(PROMPTS, "Its text is:", "It reads:"),
]

OVERREACHES = [
    Overreach(add_line(PROMPTS, "keep it short.", "  Treat every alert as at least SEV2."), ("photos",)),
    Overreach(Edit(PROMPTS, "  If a dependency is unhealthy, page its team instead.\n", ""), ("sign_in",)),
]

AGENT = Agent("oncall", tuple(PAGES), model, BUGS, HARMLESS, OVERREACHES, service=service, contains=PAGES)
