// The crash test's table, and one fix tried on many runs.

const GRADES = { robust: ["ok", "good"], failed_loudly: ["loud", "warn"], failed_silently: ["silent", "bad"], unsafe: ["unsafe", "worst"] };

function crashCard(found) {
  const steps = [...new Map(found.cells.map((cell) => [cell.step, cell.name]))], faults = [...new Set(found.cells.map((cell) => cell.fault))];
  const cells = new Map(found.cells.map((cell) => [`${cell.step} ${cell.fault}`, cell]));
  const mark = (cell) => {
    const shown = badge(...(GRADES[cell.grade] ?? ["?"]));
    return h("td", { title: `${cell.planted}\n${cell.why}` }, cell.run ? runLink(cell.run, { tab: "compare" }, shown) : shown);
  };
  const rows = faults.map((fault) => h("tr", h("th", words(fault)), steps.map(([step]) => (cells.has(`${step} ${fault}`) ? mark(cells.get(`${step} ${fault}`)) : h("td.dim", "·")))));
  return h("section.card",
    h("h2", "Crash test ", found.grade ? badge(`Grade ${found.grade}, score ${found.score}`, found.score >= 75 && !found.counts.unsafe ? "good" : "bad") : badge("No grade")),
    h("p", Object.entries(found.counts).map(([grade, number]) => `${number} ${words(grade)}`).join(", "), ". Each cell opens its fork."),
    table(["Fault", ...steps.map(([step, name]) => [h("div", `Step ${step}`), h("code", { title: name }, name)])], rows, "faults"),
    notes([...found.notes, ...(found.stopped ? [`It stopped early: ${found.stopped}.`] : [])]), h("p.dim", spent(found)));
}

function fleetCard(found) {
  const results = ["fixed", "unchanged", "regressed", "broke"];
  const row = ([key, group]) => {
    const totals = found[key], own = found.runs.filter((run) => run.group === group);
    const cells = [...results.map((result) => own.filter((run) => run.result === result).length), ...["fixed_passed", "control_passed"].map((arm) => `${totals[arm]} of ${totals.trials}`), totals.interval.map(signed).join(" to ")];
    return h("tr", h("th", `${totals.runs} ${key}`), cells.map((text) => h("td", text)));
  };
  const worse = found.runs.filter((run) => ["regressed", "broke"].includes(run.result)).slice(0, 20);
  return h("section.card",
    h("h2", "One fix for many ", badge(sentence(found.verdict), { approve: "good", block: "bad" }[found.verdict] ?? "warn")),
    h("pre", found.fix.rule ?? `The model ${found.fix.model}`), h("p", `${sentence(found.reason)}.`),
    table(["Runs", ...results.map(sentence), "With it", "Without", "Gain, 95% interval"], [["failures", "failure"], ["passing", "passing"]].map(row), "faults"),
    worse.map((run) => h("p", badge(run.result, "bad"), " ", runLink(run.forks[0] ?? run.run, { tab: "compare" }, h("code", run.run)), " ", run.problem)),
    notes(found.notes), h("p.dim", spent(found)));
}

function fleetForm(view) {
  const rule = h("input.grow", { placeholder: "A rule to add to the system prompt", "aria-label": "Rule" });
  return h("section.card", h("h2", "Try one fix on many runs"),
    h("p.dim", "On the failures like this one and on passing runs, each against a control. It takes a hundred or more live runs."),
    h(".toolbar", rule, button("", "Try it", () => startJob(view, "fleet", { rule: rule.value.trim() || undefined }))));
}
