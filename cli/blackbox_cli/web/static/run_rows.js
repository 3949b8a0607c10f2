// Builds the rows of the list of runs, and what stands there when the store is empty.

const RUN_COLUMNS = ["Outcome", "Run", "Output", "Calls", "Tokens", "Time", "Cost", "Started"];

/** Build a run's row, which opens the run when it is clicked. What the run does not record is blank. */
function runRow(run) {
  function openRun(event) {
    if (!event.target.closest("a") && getSelection().isCollapsed) navigate(`runs/${run.id}`);
  }
  const tokens = run.input_tokens + run.output_tokens;
  const outcome = run.isGone ? badge("dropped out") : [outcomeBadge(run), " ", incompleteBadge(run)];
  const facts = h("span.row-facts", h("strong", run.name), " ", h("code.dim", run.id.slice(0, 8)));
  const title = run.title && [h("span.row-title", { title: run.title }, run.title), " "];
  return h(
    "tr.row",
    { "data-id": run.id, onclick: openRun },
    h("td.ended", outcome),
    h("td.name", runLink(run.id, {}, title, facts)),
    h(run.error ? "td.result.error" : "td.result", runOrigin(run), run.error ?? run.output),
    h("td.number.wide", formatNumber(run.model_calls + run.tool_calls)),
    h("td.number.wide", tokens > 0 && formatNumber(tokens)),
    h("td.number.wide", formatDuration(run.seconds)),
    h("td.number.wide", formatDollars(run.cost)),
    h("td.number.started", !run.has_start_time && "imported ", timeAgo(run.started_at)),
  );
}

/** Say where a fork or a trial comes from, or that a later import has replaced the run. */
function runOrigin(run) {
  if (run.superseded_by) return h("span.dim", `replaced by ${run.superseded_by.slice(0, 6)} · `);
  if (!run.parent) return null;
  const step = run.forked_at ? ` at step ${run.forked_at}` : "";
  return h("span.dim", `${run.trial ? "trial" : "fork"} of ${run.parent.slice(0, 6)}${step} · `);
}

/** Build the three ways to get a first run into an empty store. */
function gettingStarted() {
  const demoCard = h(
    ".card",
    h("h3", "Try the demo"),
    h("pre", "blackbox demo"),
    h("p.dim", "A failing agent, and its proven cause. It needs no key."),
  );
  const recordCard = h(
    ".card",
    h("h3", "Record your agent"),
    h("pre", "blackbox record -- python agent.py"),
    h("p.dim", "With no change to its code."),
  );
  const dropCard = h(
    ".card.dashed",
    h("h3", "Drop logs here"),
    h("p.dim", "Traces, chat logs, a coding agent's sessions, evaluation logs or a Blackbox bundle."),
  );
  return emptyState(
    "No runs yet",
    h("p", "Runs appear here as they are recorded into ", h("code", PAGE_DATA.store), "."),
    h(".starts", demoCard, recordCard, dropCard),
  );
}
