// Shows the two arms of a proof: while their trials run, and once there is a verdict.

/** Build both arms' counts so far from a job's progress, or return null if no change is being tested. */
function armsProgress(progress) {
  if (!progress?.arms) return null;
  const { repaired, control } = progress.arms;
  return h(".arms.under-way", proofArm("repaired", repaired), proofArm("control", control));
}

/** Show how the two arms of a proof did, the gain between them, and what passing meant. */
function proofResults(proof) {
  if (proof.repaired.trials === 0) return checkLine(proof);
  const hasControl = proof.control.trials > 0;
  return [
    h(".arms", proofArm("repaired", proof.repaired), hasControl && proofArm("control", proof.control)),
    checkLine(proof, hasControl && describeGain(proof)),
  ];
}

/** Show one arm's pass rate as a meter, with a link to one of its trials. */
function proofArm(name, { passed, trials, unjudged = 0, runs = [] }) {
  const percentage = (100 * passed) / Math.max(trials, 1);
  const hasTrial = runs.length > 0 && isAvailable(`runs/${runs[0]}/outline`);
  return h(
    `.arm.${name}`,
    h("span", capitalize(name)),
    h(".meter", h("i", { style: { width: `${percentage}%` } })),
    h("strong", trials > 0 ? `${passed} of ${trials} passed` : "none yet", unjudged > 0 && `, ${unjudged} not judged`),
    hasTrial && runLink(runs[0], { tab: "compare" }, "see one"),
  );
}

/** Build the line that says what passing meant for a finding. One that an earlier version stored does not say. */
function checkLine({ check }, more) {
  return h(".dim.passes-if", check && h("p", "A trial passes if ", h("span", check), "."), more && h("p", more));
}

/** Write how much a change raised the pass rate, and how certain that is. */
function describeGain(proof) {
  if (proof.exact) return "Exact: neither arm made a live call, so one run of each settles it.";
  const interval = formatInterval(proof.interval);
  return `Gain ${formatSigned(proof.gain)} (95% interval ${interval}), p\u00a0=\u00a0${proof.p_value.toPrecision(2)}.`;
}

/** List a proof's notes, and the reasons to trust it less. */
function proofCaveats(proof) {
  const caveats = [...proof.notes];
  if (proof.judged_on_intent) {
    caveats.push("Some trials stopped at a held call, and were judged on intent: by the call that they attempted.");
  }
  if (proof.stubs.length > 0) caveats.push(`This rests on stubbed or simulated results of ${proof.stubs.join(", ")}.`);
  if (proof.judge) caveats.push(`Passing was decided by the judge model ${proof.judge}, which can be wrong.`);
  return caveats;
}
