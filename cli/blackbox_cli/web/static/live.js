// Shows the Live page: what waits for a person, what is running or can be resumed, and open incidents.

// `key` names the section's list in the server's answer. A section with no `whenEmpty` disappears when it is empty.
const LIVE_SECTIONS = [
  { key: "decisions", heading: "Waiting for you", buildCard: decisionCard },
  { key: "runs", heading: "Running", buildCard: runningCard, whenEmpty: nothingRunningHint },
  { key: "paused", heading: "Can be resumed", buildCard: pausedCard },
  { key: "incidents", heading: "Open incidents", buildCard: openIncidentCard },
];
const LIVE_STATE_TONES = { running: "busy", unsupervised: "" };
const BUDGET_FORMATS = { cost: formatDollars, seconds: formatDuration };

/** Show the Live page, and keep it up to date. */
async function showLivePage(page) {
  const sections = LIVE_SECTIONS.map((section) => ({ ...section, node: h(".cards"), drawnState: null }));

  async function refresh() {
    const live = await getJson("live");
    for (const section of sections) {
      const items = live[section.key];
      const state = JSON.stringify(items);
      // A section that has not changed is left alone, with whatever is being typed into it.
      if (state === section.drawnState) continue;
      section.drawnState = state;
      fill(section.node, liveSectionContent(section, items, refresh));
    }
  }

  await refresh();
  const nodes = sections.map((section) => section.node);
  page.show("Live", h(".page.narrow", nodes));
  poll(page, 1000, refresh);
}

/** Build a section's heading and cards. */
function liveSectionContent({ heading, buildCard, whenEmpty }, items, refresh) {
  if (items.length > 0) return [h("h2", heading), items.map((item) => buildCard(item, refresh))];
  if (whenEmpty) return [h("h2", heading), whenEmpty()];
  return null;
}

/** Say that nothing is running, and how to see something that is. */
function nothingRunningHint() {
  return h("p.dim", "Nothing is running. To see the guardian at work: ", h("code", "blackbox demo guardian"));
}

/** Build a card's title, which links to its run. */
function liveRunTitle(run, stateBadge) {
  const link = runLink(run.id, {}, run.name, " ", h("code.dim", run.id.slice(0, 8)));
  return h("h3.grow", link, " ", stateBadge, " ", levelBadge(run.level));
}

/** Build the card for a run in progress, which has budgets and can be stopped only if it is supervised. */
function runningCard(run, refresh) {
  const toolbar = h(
    ".toolbar",
    liveRunTitle(run, badge(run.state, LIVE_STATE_TONES[run.state] ?? "bad")),
    run.doing && h("code.dim", run.doing),
    run.budgets && postButton("Stop", `runs/${run.id}/stop`, refresh),
  );
  return h("section.card.running", toolbar, run.budgets && budgetList(run.budgets));
}

/** Show each of a run's budgets. */
function budgetList(budgets) {
  const meters = Object.entries(budgets).map(([name, [used, limit]]) => budgetMeter(name, used, limit));
  return h(".budgets", meters);
}

/** Show how much of a budget is used, with a meter if it has a limit. */
function budgetMeter(name, used, limit) {
  const format = BUDGET_FORMATS[name] ?? formatNumber;
  const label = h("span.dim", capitalize(name));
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

/** Build the card for a run that can be resumed. */
function pausedCard(run, refresh) {
  const resumeButton = postButton("Resume", `runs/${run.id}/resume`, refresh, {
    title: "Carry it on for real. No finished call is made again",
  });
  return h(
    "section.card.paused",
    h(".toolbar", liveRunTitle(run, outcomeBadge(run)), timeAgo(run.started_at), resumeButton),
    run.error && h("p.dim", run.error.split("\n")[0]),
  );
}

/** Build the card for an incident that nobody has acknowledged. */
function openIncidentCard(incident, refresh) {
  return incidentCard(
    incident,
    runLink(incident.run, { tab: "findings" }, incident.name),
    timeAgo(incident.time * 1000),
    postButton("Acknowledge", `incidents/${incident.id}/ack`, refresh),
  );
}
