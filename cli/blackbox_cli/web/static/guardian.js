// Builds the cards for what the guardian raises: incidents, and decisions that wait for a person.

const GUARDIAN_ACTION_TONES = {
  stop: "bad",
  contain: "worst",
  stop_environment: "worst",
  hold: "warn",
  alert: "warn",
  continue: "",
  record: "",
};
const CALL_CHOICE_LABELS = { approve: "Make the call", deny: "Do not make it" };

/** Build the badge for a containment level, or nothing for level 0. */
function levelBadge(level) {
  if (!level) return null;
  const label = `level ${level}`;
  if (level > 3) return badge(label, "bad");
  if (level > 2) return badge(label, "warn");
  return badge(label);
}

/** Build the card for an incident, with any `controls` beside its title. */
function incidentCard(incident, ...controls) {
  const actionBadge = badge(humanize(incident.action), GUARDIAN_ACTION_TONES[incident.action] ?? "busy");
  const title = h("h3.grow", humanize(incident.rule), " ", actionBadge, " ", levelBadge(incident.level));
  return h(
    "section.card.incident",
    h(".toolbar", title, controls),
    h("p.text", capitalize(incident.text), "."),
    definitionList([
      ["Steps", chipRow(incident.steps.slice(-12), (step) => runLink(incident.run, { step }, `${step}`))],
      ["Matched", incident.matched && h("code", incident.matched)],
      ["Proposal", incident.by !== "rules" && `${humanize(incident.proposal)}, by ${incident.by}: ${incident.reason}`],
      ["Veto", incident.veto],
      ["Outcome", incident.outcome],
    ]),
  );
}

/** Build the card that asks a person for a decision, and calls `refresh` once it is answered. */
function decisionCard(decision, refresh) {
  const isAboutCall = decision.about === "call";
  const labels = isAboutCall ? CALL_CHOICE_LABELS : {};
  const resultInput = h("input.grow", {
    placeholder: "If it did happen: its result, as JSON",
    "aria-label": "Its result",
  });

  async function answer(choice) {
    const body = { choice };
    if (choice === "deny" && resultInput.value.trim()) body.result = new RawJson(resultInput.value, "The result");
    await post(`decisions/${decision.id}`, body);
    await refresh();
  }

  const choiceButtons = decision.options.map((choice) => button("", labels[choice] ?? choice, () => answer(choice)));
  const origin = decision.run && [" · ", runLink(decision.run, { step: decision.step })];
  return h(
    "section.card.decision",
    h("h3.text", decision.question),
    decision.evidence.length > 0 && h("pre", decision.evidence.join("\n")),
    h("p.dim", `Asked by ${decision.who} `, timeAgo(decision.time * 1000), origin),
    h(".toolbar", choiceButtons, isAboutCall && resultInput),
  );
}

/** Build a button that posts to `path`, stays disabled until any job that this starts has ended, then refreshes. */
function postButton(label, path, refresh, attributes) {
  async function act() {
    node.disabled = true;
    try {
      await postAndWait(path);
    } finally {
      node.disabled = false;
      await refresh();
    }
  }
  const node = button("", label, act, attributes);
  return node;
}

/** Post to a path and, if the answer is a job, wait for its end and show any error. */
async function postAndWait(path) {
  const answer = await post(path);
  const isJob = Boolean(answer.kind);
  if (!isJob) return;
  let job = answer;
  while (job.status === "running") {
    await sleep(400);
    job = await getJson(`jobs/${job.id}`);
  }
  if (job.error) showToast(job.error);
}
