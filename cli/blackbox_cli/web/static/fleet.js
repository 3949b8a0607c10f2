// Starts and shows a fleet test, which tries one fix on many runs.

const FLEET_RESULTS = ["fixed", "unchanged", "regressed", "broke"];
const FLEET_VERDICT_TONES = { approve: "good", block: "bad" };

/** Build the form that starts a fleet test. */
function fleetForm(view) {
  const draftName = `${view.id} fleet rule`;
  const ruleInput = h("input.grow", { placeholder: "A rule to add to the system prompt", "aria-label": "Rule" });
  const body = () => ({ rule: readDraft(draftName).trim() || undefined });
  const start = jobButton(view, "fleet", { label: "Try it", estimate: view.findings.fleet_estimate, body });
  return h(
    "section.card",
    { "data-id": "fleet form" },
    h("h2", "Try one rule on many runs"),
    h("p.dim", "On the failures like this one and on passing runs, each against a control."),
    h(".toolbar", withDraft(draftName, ruleInput), start),
  );
}

/** Show a fleet test, and name the runs that the fix made worse. */
function fleetDetails(fleet) {
  const verdict = badge(capitalize(fleet.verdict), FLEET_VERDICT_TONES[fleet.verdict] ?? "warn");
  const worsenedRuns = fleet.runs.filter((run) => run.result === "regressed" || run.result === "broke");
  const hasOthers = fleet.check && fleet.runs.length > 1;
  const others = hasOthers && "Unless a check was given, each other run is judged by its own.";
  return [
    h("h2", "One fix for many ", verdict),
    h("pre", fleet.fix.rule ?? `The model ${fleet.fix.model}`),
    h("p", fleet.proposed && "A model proposed this rule. ", sentence(fleet.reason)),
    fleetTable(fleet),
    checkLine(fleet, others),
    worsenedRuns.slice(0, 20).map(worsenedRunLine),
    noteList(fleet.notes),
    spendingLine(fleet),
  ];
}

/** Build the table, with one row for the runs that had failed and one for those that had passed. */
function fleetTable(fleet) {
  const headings = ["Runs", ...FLEET_RESULTS.map(capitalize), "With it", "Without", "Gain, 95% interval"];
  const failures = fleet.runs.filter((run) => run.group === "failure");
  const passing = fleet.runs.filter((run) => run.group === "passing");
  const rows = [fleetRow("failures", fleet.failures, failures), fleetRow("passing", fleet.passing, passing)];
  return table(headings, rows, "faults");
}

/** Build the row for one group of runs. */
function fleetRow(label, totals, runs) {
  const countsByResult = FLEET_RESULTS.map((result) => runs.filter((run) => run.result === result).length);
  return h(
    "tr",
    h("th", `${totals.runs} ${label}`),
    countsByResult.map((count) => h("td", count)),
    h("td", `${totals.fixed_passed} of ${totals.trials}`),
    h("td", `${totals.control_passed} of ${totals.trials}`),
    h("td", formatInterval(totals.interval)),
  );
}

/** Build the line for a run that the fix made worse, linked to a fork that shows it. */
function worsenedRunLine({ run, result, forks, problem }) {
  const link = runLink(forks[0] ?? run, { tab: "compare" }, h("code", run));
  return h("p", badge(result, "bad"), " ", link, " ", problem && prose(problem));
}
