// Shows the Live page: what waits for a person, what is running or paused, and open incidents.

const LIVE_STATE_TONES = { running: "busy", unsupervised: "" };
const BUDGET_FORMATS = { cost: formatDollars, seconds: formatDuration };
const RUN_STATUS_SENTENCES = {
  running: "The run is going on.",
  done: "The run has finished.",
  error: "The run has ended with an error.",
  stopped: "The run is stopped now.",
  held: "The run is held now.",
  crashed: "The run has crashed.",
  lost: "The run's host has died or gone silent.",
  diverged: "The run has diverged.",
};

/** Show the Live page, and keep it up to date. */
async function showLivePage(page) {
  // A run that is resumed gets a new card, so that a button never comes to stand for a later start.
  const ofRuns = { idOf: (run) => `${run.id} ${run.resumes}`, outcomeOf: (run) => ["run", run.id] };
  const running = {
    ...ofRuns,
    heading: "Running",
    headingWhenDisconnected: "Last seen in progress",
    kind: "running",
    itemsOf: (live) => live.runs,
    buildContent: runningContent,
  };
  const paused = {
    ...ofRuns,
    heading: "Paused",
    kind: "paused",
    itemsOf: (live) => live.paused,
    buildContent: pausedContent,
  };
  const incidents = {
    heading: "Open incidents",
    kind: "incident",
    itemsOf: (live) => live.incidents,
    idOf: (incident) => incident.id,
    outcomeOf: (incident) => ["incident", incident.id],
    buildContent: openIncidentContent,
  };
  const list = new CardList(page, {
    title: "Live",
    sections: [decisionSection(), running, paused, incidents],
    load: () => getJson("live"),
    summarize: summarizeLive,
    buildEmpty: nothingLive,
  });
  await list.show(1000);
}

/** Count what there is of each kind. */
function summarizeLive({ decisions, runs, paused, incidents }) {
  return joinFacts(
    decisions.length > 0 && `${formatNumber(decisions.length)} waiting`,
    `${formatNumber(runs.length)} running`,
    paused.length > 0 && `${formatNumber(paused.length)} paused`,
    incidents.length > 0 && formatCount(incidents.length, "incident"),
  );
}

/** Say that nothing is running, and how to see something that is. */
function nothingLive() {
  const hint = h("p", "To see the guardian at work: ", h("code", "blackbox demo guardian"));
  return emptyState("Nothing is running", hint);
}

/** Build a card's title, which links to its run. It is one line, whatever its badge comes to say. */
function liveRunTitle(run, stateBadge) {
  const link = runLink(run.id, {}, h("code.dim", run.id.slice(0, 8)), " ", run.name);
  return h("h3.run-title", link, stateBadge, levelBadge(run.level));
}

/** Say how the run of a settled card stands now, as far as that is known. */
function describeRunNow({ outcome, list }) {
  if (!outcome) return "The run was removed.";
  if (!list.isCurrent && outcome.status === "running") return "";
  return RUN_STATUS_SENTENCES[outcome.status] ?? `The run is ${outcome.status}.`;
}

/** Build what the card of a run in progress holds. It has budgets, and can be stopped, only if it is supervised. */
function runningContent(card) {
  const run = card.item;
  const isKnown = card.list.isCurrent && !card.isSettled;
  return [
    liveRunTitle(run, runningBadge(card)),
    run.budgets && budgetList(run.budgets),
    h("p.dim.byline", "Started ", timeAgo(run.started_at), isKnown && run.doing && [" · in ", h("code", run.doing)]),
    runningFoot(card),
  ];
}

/** Build the badge that says what a run in progress is doing, if that is known. */
function runningBadge(card) {
  if (card.isSettled) return badge(card.hasActed ? "stopped" : "ended");
  if (!card.list.isCurrent) return badge("disconnected", "warn");
  return badge(card.item.state, LIVE_STATE_TONES[card.item.state] ?? "bad");
}

/** Offer to stop a run, or say why not. */
function runningFoot(card) {
  const { id, resumes, state, budgets } = card.item;
  if (card.isSettled) return card.foot(null, [card.hasActed && "You stopped it. ", describeRunNow(card)]);
  if (!budgets) return card.foot(null, "It has no guardian, so it cannot be stopped from here.");
  if (state === "cancelling" && card.isBusy) return card.foot(null, "Stopping…");
  return card.foot(card.button("Stop", `runs/${id}/stop`, () => ({ resumes })));
}

/** Show each of a run's budgets. */
function budgetList(budgets) {
  const meters = Object.entries(budgets).map(([name, [used, limit]]) => budgetMeter(name, used, limit));
  return h(".budgets", meters);
}

/** Show how much of a budget is used, with a meter if it has a limit. */
function budgetMeter(name, used, limit) {
  const format = BUDGET_FORMATS[name] ?? formatNumber;
  const label = h("span.dim", name === "seconds" ? "Time" : capitalize(name));
  if (limit == null) return h(".budget", label, h("span", format(used)));
  const share = Math.min(used / (limit || 1), 1);
  const colour = share > 0.9 ? "var(--bad)" : "var(--model)";
  return h(
    ".budget",
    label,
    h("span", format(used), h("span.dim", ` of ${format(limit)}`)),
    h(".meter", h("i", { style: { width: `${share * 100}%`, "--kind": colour } })),
  );
}

/** Build what the card of a paused run holds. */
function pausedContent(card) {
  const run = card.item;
  const failure = !card.isSettled && run.job?.status === "failed" && run.job.error;
  return [
    liveRunTitle(run, card.isSettled ? badge(`was ${run.status}`) : outcomeBadge(run)),
    run.error && whyPaused(run),
    h("p.dim.byline", "Started ", timeAgo(run.started_at)),
    pausedFoot(card),
    failure && h("p.error.text", { role: "alert" }, "It could not be resumed. ", prose(failure)),
  ];
}

/** Show why a run came to a stop, without the advice for a terminal that follows. */
function whyPaused({ error, status }) {
  const [first, ...others] = error.split("\n");
  const differences = status === "diverged" ? others.filter((line) => line.startsWith(" ")) : [];
  return [h("p.dim", prose(first)), differences.length > 0 && h("pre", differences.join("\n"))];
}

/** Offer to resume a run, or say why it cannot be. */
function pausedFoot(card) {
  const run = card.item;
  if (card.isSettled) return card.foot(null, [card.hasActed && "You resumed it. ", describeRunNow(card)]);
  if (run.job?.status === "running" && card.list.isCurrent) return card.foot(null, "Starting…");
  const resume = (label) =>
    card.button(label, `runs/${run.id}/resume`, () => ({ resumes: run.resumes }), {
      title: "Carry it on for real. No finished call is made again",
    });
  if (run.resumable)
    return card.foot(resume("Resume"), run.answered.length > 0 && run.answered.map(describeAnsweredCall));
  return card.foot(run.may_retry && resume("Try again"), prose(run.why_not));
}

/** Say what a resume does about a call that a person has decided about. */
function describeAnsweredCall({ tool, step, is_made, has_result }) {
  const call = [h("code", tool), ` (step ${step})`];
  if (is_made) return [h("strong", "A resume calls ", call, ","), " as was approved. "];
  return ["A resume does not call ", call, has_result ? ", and uses the result that was given. " : ". "];
}

/** Build what the card of an incident that nobody has acknowledged holds. */
function openIncidentContent(card) {
  const incident = card.item;
  const content = [
    incidentContent(incident, runLink(incident.run, { tab: "findings" }, incident.name)),
    h("p.dim.byline", timeAgo(incident.time * 1000), " · run ", h("code", incident.run)),
  ];
  if (!card.isSettled) return [content, card.foot(card.button("Acknowledge", `incidents/${incident.id}/ack`))];
  return [content, card.foot(null, card.outcome ? `Acknowledged by ${card.outcome}.` : "Its run was removed.")];
}
