// Runs that are going on now, their incidents, and what waits for a person.

const ACTION_TONES = { stop: "bad", contain: "worst", stop_environment: "worst", hold: "warn", alert: "warn", continue: "", record: "" };
const actionBadge = (action) => badge(words(action), ACTION_TONES[action] ?? "busy");
const levelBadge = (level) => level > 0 && badge(`level ${level}`, level > 3 ? "bad" : level > 2 ? "warn" : "");

function budget(name, [used, limit]) {
  const shown = { cost: dollars, seconds: duration }[name] ?? ((number) => number.toLocaleString("en"));
  const share = limit == null ? 0 : Math.min(used / (limit || 1), 1);
  return h(".budget", h("span.dim", sentence(name)), h("span", shown(used), limit != null && h("span.dim", ` of ${shown(limit)}`)),
    limit != null && h(".meter", h("i", { style: { width: `${share * 100}%`, "--kind": `var(--${share > 0.9 ? "bad" : "model"})` } })));
}

function decisionCard(decision, changed) {
  const result = h("input.grow", { placeholder: "If it did happen: its result, as JSON", "aria-label": "Its result" });
  const titles = { call: { approve: "Make the call", deny: "Do not make it" } }[decision.about] ?? {};
  const answer = async (choice) => {
    await post(`decisions/${decision.id}`, { choice, result: choice === "deny" && result.value.trim() ? new Typed(result.value, "The result") : undefined });
    await changed();
  };
  return h("section.card.decision",
    h("h3.text", decision.question), decision.evidence.length > 0 && h("pre", decision.evidence.join("\n")),
    h("p.dim", `Asked by ${decision.who} `, ago(decision.time * 1000), decision.run && [" · ", runLink(decision.run, { step: decision.step })]),
    h(".toolbar", decision.options.map((choice) => button("", titles[choice] ?? choice, () => answer(choice))), decision.about === "call" && result));
}

function incidentCard(incident, ...more) {
  return h("section.card.incident",
    h(".toolbar", h("h3.grow", words(incident.rule), " ", actionBadge(incident.action), " ", levelBadge(incident.level)), more),
    h("p.text", sentence(incident.text), "."),
    definitions([
      ["Steps", incident.steps.length > 0 && h(".chips", incident.steps.slice(-12).map((step) => runLink(incident.run, { step }, `${step}`)))],
      ["Matched", incident.matched && h("code", incident.matched)],
      ["Proposal", incident.by !== "rules" && `${words(incident.proposal)}, by ${incident.by}: ${incident.reason}`],
      ["Veto", incident.veto], ["Outcome", incident.outcome],
    ]));
}

// A button's click: it stays disabled until any job that it starts has ended.
const acting = (path, changed) => async ({ currentTarget }) => {
  currentTarget.disabled = true;
  try {
    let job = await post(path);
    while (job.kind && job.status === "running") job = await new Promise((wake) => setTimeout(wake, 400)).then(() => get(`jobs/${job.id}`));
    if (job.kind && job.error) toast(job.error);
  } finally {
    currentTarget.disabled = false;
    await changed();
  }
};

async function livePage(page) {
  const parts = Object.fromEntries(["decisions", "runs", "paused", "incidents"].map((name) => [name, h(".cards")])), shown = {};
  const act = (path) => acting(path, load);
  const title = (run, ...marks) => h("h3.grow", runLink(run.id, {}, run.name, " ", h("code.dim", run.id.slice(0, 8))), marks.map((mark) => [" ", mark]), " ", levelBadge(run.level));
  const draw = {
    decisions: ["Waiting for you", (one) => decisionCard(one, load)],
    runs: ["Running", (run) => h("section.card.running",
      h(".toolbar", title(run, badge(run.state, { running: "busy", unsupervised: "" }[run.state] ?? "bad")), run.doing && h("code.dim", run.doing), run.budgets && button("", "Stop", act(`runs/${run.id}/stop`))),
      run.budgets && h(".budgets", Object.entries(run.budgets).map(([name, amounts]) => budget(name, amounts))))],
    paused: ["Can be resumed", (run) => h("section.card.paused",
      h(".toolbar", title(run, outcome(run)), ago(run.started_at), button("", "Resume", act(`runs/${run.id}/resume`), { title: "Carry it on for real. No finished call is made again" })),
      run.error && h("p.dim", run.error.split("\n")[0]))],
    incidents: ["Open incidents", (one) => incidentCard(one, runLink(one.run, { tab: "findings" }, one.name), ago(one.time * 1000), button("", "Acknowledge", act(`incidents/${one.id}/ack`)))],
  };
  async function load() {
    const now = await get("live");
    for (const [name, [heading, card]] of Object.entries(draw)) {
      // A part that has not changed is left alone, with whatever is being typed into it.
      if (shown[name] === (shown[name] = JSON.stringify(now[name]))) continue;
      const none = name === "runs" && h("p.dim", "Nothing is running. To see the guardian at work: ", h("code", "blackbox demo guardian"));
      fill(parts[name], (now[name].length > 0 || none) && h("h2", heading), now[name].length ? now[name].map(card) : none);
    }
  }
  await load();
  page.show("Live", h(".page.narrow", Object.values(parts)));
  every(page, 1000, load);
}
