// Builds the top of a run's page: its name, its totals and the buttons that act on it.

/** Build the contents of the header. */
function runHeader(view) {
  return [h(".grow", runTitle(view.run), runSummary(view.run)), !OFFLINE && runActions(view)];
}

/** Build the run's name with its badges. */
function runTitle(run) {
  const importedBadge = run.fidelity && badge(`imported, ${humanize(run.fidelity)}`);
  const trialBadge = run.trial && badge("trial");
  const badges = [outcomeBadge(run), levelBadge(run.level), importedBadge, incompleteBadge(run), trialBadge];
  return h(
    "h1",
    run.name,
    badges.map((one) => [" ", one]),
  );
}

/** Build the line with the run's id, totals, age and relatives. */
function runSummary(run) {
  const totals = joinFacts(
    formatCount(run.model_calls, "model call"),
    formatCount(run.tool_calls, "tool call"),
    formatCount(run.input_tokens + run.output_tokens, "token"),
    formatDollars(run.cost),
    formatDuration(run.seconds),
  );
  return h(
    "p.dim",
    h("code", run.id),
    ` · ${totals} · `,
    timeAgo(run.started_at),
    run.parent && [" · forked from ", runLink(run.parent, { step: run.forked_at }), ` at step ${run.forked_at}`],
    run.superseded_by && [" · replaced by ", runLink(run.superseded_by)],
  );
}

/** Build the buttons that apply to the run in its present state. */
function runActions(view) {
  const { run } = view;
  const hasEnded = run.status === "done" || run.status === "error";
  const buttons = [];
  if (hasEnded && !run.passed) buttons.push(diagnoseButton(view));
  if (run.passed) buttons.push(crashTestButton(view));
  if (hasEnded && run.passed == null) {
    buttons.push(button("", "Mark passed", () => markRun(view, true)));
    buttons.push(button("", "Mark failed", () => markRun(view, false)));
  }
  buttons.push(
    button("", "Replay", () => startJob(view, "replay"), {
      title: "Run today's code on this recording, with no live call",
    }),
    button("", "Export", () => downloadRun(run), { title: "One offline file, to attach to a bug report" }),
    button("", "Options", () => view.options.toggle(), { title: "The check, limits and stubs for whatever you start" }),
  );
  return h(".actions", buttons);
}

/** Build the Diagnose button, which stands out until a cause is proven. */
function diagnoseButton(view) {
  const classes = view.run.causes.length > 0 ? "" : "primary";
  const label = labelWithEstimate("Diagnose", view.findings?.estimate);
  const title = "Find the step that caused the failure, and prove it";
  return button(classes, label, () => startJob(view, "diagnose"), { title });
}

/** Build the Crash test button. */
function crashTestButton(view) {
  const label = labelWithEstimate("Crash test", view.findings?.crash_estimate);
  const title = "Plant faults, with live model calls. No write or payment is executed";
  return button("", label, () => startJob(view, "crash_test"), { title });
}

/** Record the user's verdict on a run that no check has judged. */
async function markRun(view, passed) {
  const { contains } = view.options.read();
  await post(`runs/${view.id}/mark`, { passed, contains });
  await view.reload();
}

/** Save the run as one HTML file. */
async function downloadRun(run) {
  const response = await request("GET", `runs/${run.id}/export`);
  const file = await response.blob();
  h("a", { href: URL.createObjectURL(file), download: `run-${run.id}.html` }).click();
}
