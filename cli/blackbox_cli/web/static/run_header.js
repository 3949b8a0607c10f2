// Builds the top of a run's page: its name, its totals and the buttons that act on it.

/** Build the contents of the header. */
function runHeader(view) {
  return [h(".head-text", runTitle(view.run), runSummary(view.run)), !OFFLINE && runActions(view)];
}

/** Build the run's title, or else its name, with its badges. */
function runTitle(run) {
  const trialBadge = run.trial && badge("trial");
  const title = run.title || run.name;
  return h(
    "h1",
    h("span.head-title", { title }, title),
    title !== run.name && [" ", h("span.head-name.dim", { title: run.name }, run.name)],
    " ",
    h("span.head-badges", outcomeBadge(run), levelBadge(run.level), incompleteBadge(run), trialBadge),
  );
}

/** Build the line with the run's id, relatives, labels, totals and age. What is not known is left out. */
function runSummary(run) {
  const tokens = run.input_tokens + run.output_tokens;
  const hasCost = tokens > 0 || run.cost > 0;
  const facts = [
    h("code", run.id),
    run.fidelity && `imported, ${humanize(run.fidelity)}`,
    run.parent && ["forked from ", runLink(run.parent, { step: run.forked_at }), ` at step ${run.forked_at}`],
    run.superseded_by && ["replaced by ", runLink(run.superseded_by)],
    formatCount(run.model_calls, "model call"),
    formatCount(run.tool_calls, "tool call"),
    tokens > 0 && formatCount(tokens, "token"),
    hasCost && formatDollars(run.cost),
    formatDuration(run.seconds),
    run.has_start_time && timeAgo(run.started_at),
    run.session && ["session ", h("code", run.session)],
    run.user && ["user ", h("code", run.user)],
    run.tags.length > 0 && run.tags.map((tag) => [badge(tag), " "]),
  ];
  const separated = facts.filter(Boolean).map((fact, index) => [index > 0 && " · ", fact]);
  return h("p.head-facts.dim", { tabindex: 0 }, separated);
}

/** Build the buttons that apply to the run in its present state. On a narrow screen the rarer ones are in a menu. */
function runActions(view) {
  const { run } = view;
  const hasEnded = run.status === "done" || run.status === "error";
  const rarer = [
    hasEnded && markButton(view),
    jobButton(view, "replay", { label: "Replay", title: "Run today's code on this recording, with no live call" }),
    button("", "Export", () => downloadRun(run), { title: "One offline file, to attach to a bug report" }),
  ];
  const closeMenu = ({ currentTarget: menu }) => menu.matches(":popover-open") && menu.hidePopover();
  return h(
    ".head-actions",
    run.passed ? crashTestButton(view) : hasEnded && [diagnoseButton(view), rankButton(view)],
    optionsButton(view),
    h("button.head-more", { type: "button", popovertarget: "more-actions", "aria-label": "More actions" }, "⋯"),
    h(".head-menu", { id: "more-actions", popover: true, onclick: closeMenu }, rarer),
  );
}

/** Build a label with a caption below it. */
function captioned(label, caption) {
  return [h("span", label), " ", caption];
}

/** Build the caption with a job's estimate, which is empty until that arrives. */
function estimateCaption(estimate) {
  const text = estimate ? formatEstimate(estimate).replace(" model calls", " calls") : "";
  return h("small.head-estimate", text);
}

/** Build the Diagnose button, which stands out until a cause is proven. */
function diagnoseButton(view) {
  return jobButton(view, "diagnose", {
    label: captioned("Diagnose", estimateCaption(view.findings?.estimate)),
    classes: view.run.causes.length > 0 ? "head-main" : "head-main.primary",
    title: "Find the step that caused the failure, and prove it, with live model calls",
  });
}

/** Build the button that ranks the steps without proving anything. */
function rankButton(view) {
  return jobButton(view, "diagnose", {
    label: captioned("Rank", h("small", "free")),
    title: "List the likeliest causes. It calls no model, and proves nothing",
    body: { rank_only: true },
  });
}

/** Build the Crash test button. */
function crashTestButton(view) {
  return jobButton(view, "crash_test", {
    label: captioned("Crash test", estimateCaption(view.findings?.crash_estimate)),
    classes: "head-main",
    title: "Plant faults, with live model calls. No write or payment is executed, unless Options allows it",
  });
}

/** Build the button that opens the options, and shows the limits beside the buttons that spend. */
function optionsButton({ options }) {
  const label = captioned(["Options", options.changedMark()], options.limitLabel("no limit set"));
  return button("options-button", label, () => options.toggle(), {
    "aria-expanded": String(options.isOpen),
    title: "The limits, check and stubs for whatever you start",
  });
}

/** Save the run as one HTML file. */
async function downloadRun(run) {
  const response = await request("GET", `runs/${run.id}/export`);
  const file = await response.blob();
  h("a", { href: URL.createObjectURL(file), download: `run-${run.id}.html` }).click();
}
