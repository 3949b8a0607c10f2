// Shows a run's Findings tab: lays out its cards, and builds the parts that they share.

const PROOF_VERDICT_TONES = { proven: "good", refuted: "bad" };
const PROJECT_POLL_MILLISECONDS = 2000;

const viewsThatWatchFiles = new WeakSet();

/** Count the results that the tab has to show. */
function countFindings({ proofs, incidents, other_diagnoses, ...singles }) {
  const { diagnosis, ranking, fix, verification, crash_test, fleet } = singles;
  const present = [diagnosis ?? ranking, fix, verification, crash_test, fleet].filter(Boolean);
  return proofs.length + incidents.length + other_diagnoses.length + present.length;
}

/** Build the Findings tab. On a wide screen, the fix stands beside its cause. */
async function findingsTab(view) {
  await loadProject(view);
  watchFiles(view);
  const { run, findings } = view;
  const { attempts, crash_test, fleet } = findings;
  const canTryFix = !OFFLINE && run.passed === false && run.model_calls > 0;
  const isPaired = findings.diagnosis?.causes.length > 0;
  const first = [
    countFindings(findings) === 0 && noFindings(run),
    findings.incidents.map((incident) => incidentCard(incident)),
    diagnosisCard(view),
    !isPaired && findings.proofs.map((proof) => proofCard(run, proof)),
    !isPaired && fleet && findingCard("fleet", fleet, attempts.fleet, fleetDetails),
    crash_test && findingCard("crash_test", crash_test, attempts.crash_test, crashTestDetails),
  ];
  const fixing = [fixCard(view), verificationCard(view)].filter(Boolean);
  const rest = [
    findings.other_diagnoses.map((diagnosis) => otherDiagnosisCard(view, diagnosis)),
    isPaired && findings.proofs.map((proof) => proofCard(run, proof)),
    isPaired && fleet && findingCard("fleet", fleet, attempts.fleet, fleetDetails),
    findings.rates.length > 0 && passRatesCard(run, findings.rates),
    canTryFix && fleetForm(view),
  ];
  const layout = isPaired && fixing.length > 0 ? "paired" : "narrow";
  return h(`.page.findings.${layout}`, h(".first-findings", first), h(".fixing", fixing), h(".further", rest));
}

/** Draw the tab again whenever the user edits the run's files, which changes nothing in the store. */
function watchFiles(view) {
  if (viewsThatWatchFiles.has(view) || projectOf(view).root === null) return;
  viewsThatWatchFiles.add(view);
  poll(view.page, PROJECT_POLL_MILLISECONDS, async () => {
    if (view.page.query.tab === "findings" && (await loadProject(view))) await view.reload();
  });
}

/** Say that nothing has been tried on a run, and what could be. */
function noFindings(run) {
  const advice = run.passed
    ? "Crash test plants faults in this run, to see how the agent takes them."
    : "Diagnose looks for the line or the step that caused the failure. Or edit a step, and prove that change.";
  return emptyState("Nothing has been tried yet", !OFFLINE && h("p", advice));
}

/** Build the card for the run's diagnosis or ranking, or return null if it has neither. */
function diagnosisCard(view) {
  const { diagnosis, ranking, attempts } = view.findings;
  if (!diagnosis && !ranking) return null;
  const details = (result) => diagnosisDetails(view, result);
  let content = ranking && rankingDetails(view.run, ranking);
  if (diagnosis && !(ranking && isOnlyRanking(diagnosis))) {
    const message = "The steps have been ranked again since, with no trials. The result below stands.";
    const rankingFold = ranking && laterFold("ranking", message, content);
    content = [rankingFold, laterAttempt("diagnosis", attempts.diagnosis, diagnosis, details), details(diagnosis)];
  }
  return h("section.card.diagnosis", { "data-id": "diagnosis" }, content);
}

/** Build the card for a cause that was proven earlier, when passing meant something else. */
function otherDiagnosisCard(view, diagnosis) {
  const lead = h("p.dim", "An earlier diagnosis, under another check:");
  return h("section.card.other-diagnosis", lead, diagnosisDetails(view, diagnosis));
}

/** Build the card for the run's finding of a kind, with any later attempt that did not take its place. */
function findingCard(kind, finding, attempt, details) {
  return h("section.card", { "data-id": kind }, laterAttempt(kind, attempt, finding, details), details(finding));
}

/** Say in a line how a later attempt ended, and fold its `details` away under that. */
function laterAttempt(kind, attempt, finding, details) {
  if (!attempt) return null;
  const ending = attempt.stopped ?? attempt.reason ?? "it proved less";
  if (!finding) return h("p.note", "At the last attempt, ", prose(ending), ".");
  const hasOtherCheck = attempt.check && finding.check && attempt.check !== finding.check;
  const opening = hasOtherCheck ? "A later attempt, under another check, ended: " : "A later attempt ended: ";
  return laterFold(kind, [opening, prose(ending), ". The result below stands."], details(attempt));
}

/** Build the box that tells of something later than a card's own finding, with its `content` folded away. */
function laterFold(kind, message, content) {
  const fold = h("details.finding-fold", h("summary", "What it found"), h(".folded-finding", content));
  return h(".later-attempt", { "data-id": `later ${kind}` }, h("p", message), fold);
}

/** Build the card for the proof of one change. */
function proofCard(run, proof) {
  const { kind } = proof.changes[0];
  const isRerun = kind === "rerun";
  const verdict = badge(capitalize(humanize(proof.verdict)), PROOF_VERDICT_TONES[proof.verdict] ?? "warn");
  return h(
    "section.card.proof",
    h("h2", verdict, isRerun ? " Making again " : ` A change of the ${kind} at `, stepLink(run, proof.step)),
    h("p", sentence(proof.reason)),
    !isRerun && h("pre", proof.change),
    proofResults(proof),
    staleNote(proof),
    noteList(proofCaveats(proof)),
    spendingLine(proof),
  );
}

/** Build the badge of a finding whose code has changed since, or nothing for one that still holds. */
function staleBadge({ changed_since }) {
  return changed_since.length > 0 && badge("Stale", "warn");
}

/** Say what has changed since a finding was made, if anything has. */
function staleNote({ changed_since }) {
  if (changed_since.length === 0) return null;
  const more = changed_since.length > 5 && `, and ${changed_since.length - 5} more`;
  const changes = prose(changed_since.slice(0, 5).join("; "));
  return h("p.note.stale-note", h("strong", "Stale:"), " since this proof, ", changes, more, ".");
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

/** Show one of the library's reasons, which are parts of a sentence, as a whole one. A file's name keeps its case. */
function sentence(reason) {
  const text = /^[a-z]+[ ,]/.test(reason) ? capitalize(reason) : reason;
  return prose(`${text.replace(/\.$/, "")}.`);
}
