// Diagnoses and proofs.

const CAUSES = {
  bad_tool_result: "A bad tool result.",
  usual_mistake: "A mistake that the model usually makes here.",
  bad_luck: "Bad luck: asked again, the model usually gets it right.",
  bad_input: "An input that a fork had changed.",
};
const ARMS = { control: "as recorded", again: "step made again", repaired: "best repair" };

function findingsTab(view) {
  const { run, findings } = view;
  const cards = [
    findings.stale.length > 0 && h("section.card", h("h2", badge("Stale", "bad"), " The code has changed since a proof below"), findings.stale.slice(0, 8).map((text) => h("p.error", text))),
    findings.incidents.map((incident) => incidentCard(incident)),
    findings.diagnosis && diagnosisCard(run, findings.diagnosis),
    findings.proofs.map((proof) => proofCard(run, proof)),
    findings.rates.length > 0 && h("section.card", h("h2", "Pass rate by step"), h("p.dim", "Trials that were forked at each step, with 95% intervals."), ratesChart(run, findings.rates)),
    findings.crash_test && crashCard(findings.crash_test),
    findings.fleet && fleetCard(findings.fleet),
  ].flat().filter(Boolean);
  const advice = run.passed ? "Crash test plants faults in this run, to see how the agent takes them." : "Diagnose looks for the step that caused the failure. Or edit a step, and prove that change.";
  return h(".page.narrow", cards.length ? cards : empty("Nothing has been tried yet", !offline && h("p", advice)), !offline && run.passed === false && run.model_calls > 0 && fleetForm(view));
}

const stepLink = (run, number) => runLink(run.id, { step: number }, `step ${number} (${run.steps[number - 1]?.name})`);
const spent = (found) => facts(found.trials && count(found.trials, "trial"), count(found.live_model_calls, "live model call"), dollars(found.cost));

function diagnosisCard(run, found) {
  const cause = (one) => [
    h("h2", badge("Proven cause", "good"), " ", stepLink(run, one.step)),
    h("p", CAUSES[one.kind]),
    definitions([
      ["Evidence", one.evidence.length > 0 && one.evidence.slice(0, 4).map((text) => h("div", text))],
      ["Repair", [h("div", one.how), contrast(one.diff.slice(0, 6), ["recorded", "repaired"])]],
      ["Reached", one.reached.length > 0 && h(".chips", one.reached.slice(0, 20).map((number) => runLink(run.id, { step: number }, `step ${number}`)))],
      ["Alone", one.alone && `put into a passing run, it failed ${one.alone.failed} of ${count(one.alone.trials, "time")}`],
    ]),
  ];
  const suspect = (one) => h("li", stepLink(run, one.step), one.evidence.slice(0, 3).map((text) => h("div", text)), one.tried.map((text) => h(".dim", `tried ${text}`)));
  return h("section.card",
    found.causes.length
      ? [found.causes.map(cause), arms(found.proof)]
      : [h("h2", badge("No cause is proven", "warn")), h("p", `${sentence(found.stopped)}.`), h("h3", "Suspects, likeliest first"), h("ol.suspects", found.suspects.slice(0, 5).map(suspect))],
    notes(found.notes), h("p.dim", spent(found)));
}

function proofCard(run, proof) {
  const tone = { proven: "good", refuted: "bad" }[proof.verdict] ?? "warn", { kind } = proof.changes[0];
  return h("section.card",
    h("h2", badge(sentence(words(proof.verdict)), tone), kind === "rerun" ? " Making again " : ` A change of the ${kind} at `, stepLink(run, proof.step)),
    h("p", `${sentence(proof.reason)}.`), kind !== "rerun" && h("pre", proof.change), arms(proof), h("p.dim", spent(proof)));
}

function arms(proof) {
  const arm = (name) => {
    const { passed, trials, unjudged, runs } = proof[name];
    return h(`.arm.${name}`, h("span", sentence(name)), h(".meter", h("i", { style: { width: `${(100 * passed) / Math.max(trials, 1)}%` } })),
      h("strong", `${passed} of ${trials} passed`, unjudged > 0 && `, ${unjudged} not judged`), runs.length > 0 && runLink(runs[0], { tab: "compare" }, "see one"));
  };
  const gain = proof.exact ? "Exact: neither arm made a live call." : `Gain ${signed(proof.gain)} (95% interval ${proof.interval.map(signed).join(" to ")}), p = ${proof.p_value.toPrecision(2)}.`;
  const caveats = [
    proof.judged_on_intent && "Some trials stopped at a held call, and were judged on intent: by the call that they attempted.",
    proof.stubs.length && `This rests on stubbed or simulated results of ${proof.stubs.join(", ")}.`,
    proof.judge && `Passing was decided by the judge model ${proof.judge}, which can be wrong.`,
  ];
  return [h(".arms", arm("repaired"), arm("control")), h("p.dim", gain), notes([...proof.notes, ...caveats.filter(Boolean)])];
}

function ratesChart(run, rates) {
  const tried = [...new Set(rates.map((rate) => rate.step))];
  const steps = run.steps.length <= 16 ? run.steps.map((step) => step.number) : tried;
  const width = Math.max(Math.min(innerWidth - 70, 760), 60 + 26 * steps.length), pitch = (width - 44) / steps.length;
  const x = (number) => 44 + pitch * (steps.indexOf(number) + 0.5), y = (rate) => 150 - 138 * rate;
  const point = ({ step, arm, passed, trials, interval }) => {
    const beside = rates.filter((rate) => rate.step === step).map((rate) => rate.arm), at = x(step) + (beside.indexOf(arm) - (beside.length - 1) / 2) * Math.min(12, pitch / 3);
    return h(`g.${arm}`, h("title", `Step ${step}, ${ARMS[arm]}: ${passed} of ${trials} passed`), h("line", { x1: at, x2: at, y1: y(interval[0]), y2: y(interval[1]) }), h("circle", { cx: at, cy: y(passed / trials), r: 5 }));
  };
  const room = Math.floor(pitch / 6.5), named = ({ name }) => (room < 6 ? "" : name.length > room ? `${name.slice(0, room - 1)}…` : name);
  return [
    h(".scroll", h("svg.chart", { width, height: 192, role: "img", "aria-label": "Pass rate by step" },
      [0, 0.5, 1].map((rate) => [h("line.grid", { x1: 44, x2: width, y1: y(rate), y2: y(rate) }), h("text", { x: 36, y: y(rate) + 4, "text-anchor": "end" }, `${rate * 100}%`)]),
      steps.map((number) => [[number, 172], [named(run.steps[number - 1]), 187]].map(([text, at]) => h(`text.${run.causes.includes(number) ? "cause" : ""}`, { x: x(number), y: at, "text-anchor": "middle" }, text))),
      rates.map(point))),
    h(".axis", Object.entries(ARMS).filter(([arm]) => rates.some((rate) => rate.arm === arm)).map(([arm, text]) => h(`span.key.${arm}`, text))),
  ];
}
