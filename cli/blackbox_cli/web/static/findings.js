// Shows a run's Findings tab, with the cards for its diagnosis and its proofs.

const CAUSE_DESCRIPTIONS = {
  bad_instruction: "An instruction that misleads the model.",
  misleading_content: "Content that misleads the model.",
  lost_context: "The agent had something that it did not send.",
  bad_code: "A fault in the code.",
  bad_setting: "A bad setting.",
  bad_tool_result: "A bad tool result.",
  usual_mistake: "A mistake that the model usually makes here.",
  bad_luck: "Bad luck: asked again, the model usually gets it right.",
  bad_input: "An input that a fork had changed.",
};
const PROOF_VERDICT_TONES = { proven: "good", refuted: "bad" };

/** Count the results that the tab has to show. */
function countFindings({ proofs, incidents, diagnosis, crash_test, fleet }) {
  return proofs.length + incidents.length + [diagnosis, crash_test, fleet].filter(Boolean).length;
}

/** Build the Findings tab. */
function findingsTab(view) {
  const { run, findings } = view;
  const cards = [
    findings.stale.length > 0 && staleProofCard(findings.stale),
    ...findings.incidents.map((incident) => incidentCard(incident)),
    findings.diagnosis && diagnosisCard(run, findings.diagnosis),
    ...findings.proofs.map((proof) => proofCard(run, proof)),
    findings.rates.length > 0 && passRatesCard(run, findings.rates),
    findings.crash_test && crashTestCard(findings.crash_test),
    findings.fleet && fleetCard(findings.fleet),
  ].filter(Boolean);
  const canTryFix = !OFFLINE && run.passed === false && run.model_calls > 0;
  return h(".page.narrow", cards.length > 0 ? cards : noFindings(run), canTryFix && fleetForm(view));
}

/** Say that nothing has been tried on a run, and what could be. */
function noFindings(run) {
  const advice = run.passed
    ? "Crash test plants faults in this run, to see how the agent takes them."
    : "Diagnose looks for the step that caused the failure. Or edit a step, and prove that change.";
  return emptyState("Nothing has been tried yet", !OFFLINE && h("p", advice));
}

/** Build the warning that code has changed since a proof was made. */
function staleProofCard(changes) {
  return h(
    "section.card",
    h("h2", badge("Stale", "bad"), " The code has changed since a proof below"),
    changes.slice(0, 8).map((change) => h("p.error", change)),
  );
}

/** Build a link to a step that gives its number and its name. */
function stepLink(run, number) {
  return runLink(run.id, { step: number }, `step ${number} (${run.steps[number - 1]?.name})`);
}

/** Build the line with the trials, calls and money that a finding took. */
function spendingLine(finding) {
  const trials = finding.trials && formatCount(finding.trials, "trial");
  const calls = formatCount(finding.live_model_calls, "live model call");
  return h("p.dim", joinFacts(trials, calls, formatDollars(finding.cost)));
}

/** Build the card for a diagnosis: its proven causes, or else its suspects. */
function diagnosisCard(run, diagnosis) {
  const result =
    diagnosis.causes.length > 0
      ? [diagnosis.causes.map((cause) => provenCause(run, cause)), proofResults(diagnosis.proof)]
      : suspectList(run, diagnosis);
  return h("section.card", result, noteList(diagnosis.notes), spendingLine(diagnosis));
}

/** Describe a proven cause, with its evidence, its repair and the steps that it reached. */
function provenCause(run, cause) {
  const { alone, source } = cause;
  const evidence = cause.evidence.slice(0, 4).map((text) => h("div", text));
  const reachedLink = (number) => runLink(run.id, { step: number }, `step ${number}`);
  return [
    h("h2", badge("Proven cause", "good"), " ", source && `${source.file}:${source.line}, at `, stepLink(run, cause.step)),
    source && h("pre", source.text),
    h("p", CAUSE_DESCRIPTIONS[cause.kind]),
    definitionList([
      ["Evidence", evidence.length > 0 && evidence],
      ["Repair", [h("div", cause.how), differenceList(cause.diff.slice(0, 6), ["recorded", "repaired"])]],
      ["Reached", chipRow(cause.reached.slice(0, 20), reachedLink)],
      ["Alone", alone && `put into a passing run, it failed ${alone.failed} of ${formatCount(alone.trials, "time")}`],
    ]),
  ];
}

/** Say why a diagnosis stopped without a cause, and list its likeliest suspects. */
function suspectList(run, diagnosis) {
  const items = diagnosis.suspects.slice(0, 5).map((suspect) => suspectItem(run, suspect));
  return [
    h("h2", badge("No cause is proven", "warn")),
    h("p", `${capitalize(diagnosis.stopped)}.`),
    h("h3", "Suspects, likeliest first"),
    h("ol.suspects", items),
  ];
}

/** Describe a suspect step, with the evidence against it and the repairs that were tried. */
function suspectItem(run, suspect) {
  const evidence = suspect.evidence.slice(0, 3).map((text) => h("div", text));
  const attempts = suspect.tried.map((text) => h(".dim", `tried ${text}`));
  return h("li", stepLink(run, suspect.step), evidence, attempts);
}

/** Build the card for the proof of one change. */
function proofCard(run, proof) {
  const { kind } = proof.changes[0];
  const isRerun = kind === "rerun";
  const verdict = badge(capitalize(humanize(proof.verdict)), PROOF_VERDICT_TONES[proof.verdict] ?? "warn");
  return h(
    "section.card",
    h("h2", verdict, isRerun ? " Making again " : ` A change of the ${kind} at `, stepLink(run, proof.step)),
    h("p", `${capitalize(proof.reason)}.`),
    !isRerun && h("pre", proof.change),
    proofResults(proof),
    spendingLine(proof),
  );
}

/** Show how the two arms of a proof did, the gain between them, and its caveats. */
function proofResults(proof) {
  return [
    h(".arms", proofArm("repaired", proof.repaired), proofArm("control", proof.control)),
    h("p.dim", describeGain(proof)),
    noteList([...proof.notes, ...proofCaveats(proof)]),
  ];
}

/** Show one arm's pass rate as a meter, with a link to one of its trials. */
function proofArm(name, { passed, trials, unjudged, runs }) {
  const percentage = (100 * passed) / Math.max(trials, 1);
  return h(
    `.arm.${name}`,
    h("span", capitalize(name)),
    h(".meter", h("i", { style: { width: `${percentage}%` } })),
    h("strong", `${passed} of ${trials} passed`, unjudged > 0 && `, ${unjudged} not judged`),
    runs.length > 0 && runLink(runs[0], { tab: "compare" }, "see one"),
  );
}

/** Write how much a change raised the pass rate, and how certain that is. */
function describeGain(proof) {
  if (proof.exact) return "Exact: neither arm made a live call.";
  const interval = formatInterval(proof.interval);
  return `Gain ${formatSigned(proof.gain)} (95% interval ${interval}), p = ${proof.p_value.toPrecision(2)}.`;
}

/** List the reasons to trust a proof less. */
function proofCaveats(proof) {
  const caveats = [];
  if (proof.judged_on_intent) {
    caveats.push("Some trials stopped at a held call, and were judged on intent: by the call that they attempted.");
  }
  if (proof.stubs.length > 0) caveats.push(`This rests on stubbed or simulated results of ${proof.stubs.join(", ")}.`);
  if (proof.judge) caveats.push(`Passing was decided by the judge model ${proof.judge}, which can be wrong.`);
  return caveats;
}
