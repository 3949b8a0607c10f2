// Builds the card for an incident that the guardian has raised.

const GUARDIAN_ACTION_TONES = {
  stop: "bad",
  contain: "worst",
  stop_environment: "worst",
  hold: "warn",
  alert: "warn",
  continue: "",
  record: "",
};
const MAX_INCIDENT_STEPS_SHOWN = 12;

/** Build the badge for a containment level, or nothing for level 0. */
function levelBadge(level) {
  if (!level) return null;
  const label = `level ${level}`;
  if (level > 3) return badge(label, "bad");
  if (level > 2) return badge(label, "warn");
  return badge(label);
}

/** Build the card for an incident. */
function incidentCard(incident) {
  return h("section.card.incident", incidentContent(incident));
}

/** Build what an incident's card holds, with any `extras` beside its title. */
function incidentContent(incident, ...extras) {
  const actionBadge = badge(humanize(incident.action), GUARDIAN_ACTION_TONES[incident.action] ?? "busy");
  const title = h("h3.grow", humanize(incident.rule), " ", actionBadge, " ", levelBadge(incident.level));
  return [
    h(".toolbar", title, extras),
    h("p.text", prose(capitalize(incident.text)), "."),
    definitionList([
      ["Steps", incidentSteps(incident)],
      ["Matched", incident.matched && h("code", incident.matched)],
      ["Proposal", incident.by !== "rules" && `${humanize(incident.proposal)}, by ${incident.by}: ${incident.reason}`],
      ["Veto", incident.veto && prose(incident.veto)],
      ["Outcome", incident.outcome],
    ]),
  ];
}

/** Link to an incident's last steps, and say how many come before them. */
function incidentSteps({ run, steps }) {
  if (steps.length === 0) return null;
  const shown = steps.slice(-MAX_INCIDENT_STEPS_SHOWN);
  const earlier = steps.length - shown.length;
  const links = shown.map((step) => runLink(run, { step }, `${step}`));
  return h(".chips", earlier > 0 && runLink(run, { step: steps[0] }, `${earlier} earlier`), links);
}
