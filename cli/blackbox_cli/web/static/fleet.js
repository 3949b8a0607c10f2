// Starts and shows a fleet test, which tries one fix on many runs.

const FLEET_RESULTS = ["fixed", "unchanged", "regressed", "broke"];
const FLEET_VERDICT_TONES = { approve: "good", block: "bad" };

/** Build the form that starts a fleet test. */
function fleetForm(view) {
  const ruleInput = h("input.grow", { placeholder: "A rule to add to the system prompt", "aria-label": "Rule" });
  const start = () => startJob(view, "fleet", { rule: ruleInput.value.trim() || undefined });
  return h(
    "section.card",
    h("h2", "Try one fix on many runs"),
    h(
      "p.dim",
      "On the failures like this one and on passing runs, each against a control. " +
        "It takes a hundred or more live runs.",
    ),
    h(".toolbar", ruleInput, button("", "Try it", start)),
  );
}

/** Build the card for a fleet test, which names the runs that the fix made worse. */
function fleetCard(fleet) {
  const verdict = badge(capitalize(fleet.verdict), FLEET_VERDICT_TONES[fleet.verdict] ?? "warn");
  const worsenedRuns = fleet.runs.filter((run) => run.result === "regressed" || run.result === "broke");
  return h(
    "section.card",
    h("h2", "One fix for many ", verdict),
    h("pre", fleet.fix.rule ?? `The model ${fleet.fix.model}`),
    h("p", `${capitalize(fleet.reason)}.`),
    fleetTable(fleet),
    worsenedRuns.slice(0, 20).map(worsenedRunLine),
    noteList(fleet.notes),
    spendingLine(fleet),
  );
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
  return h("p", badge(result, "bad"), " ", link, " ", problem);
}
