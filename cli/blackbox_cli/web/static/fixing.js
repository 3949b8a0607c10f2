// Shows the way from a cause to a verified fix: the patch that Blackbox writes, and the test of the user's own edit.

const CAUSES_WITHOUT_PATCH = ["bad_luck", "bad_input"];
const MAX_PASSING_RUNS_LISTED = 20;

/** Return a finding with the fields that show source, which only the server has. */
function withQuotes(view, finding) {
  return { ...finding, ...projectOf(view).quotes[finding.quotes] };
}

/** Build the card with the run's patch or with the offer to write one, or return null if neither applies. */
function fixCard(view) {
  const { fix, diagnosis, attempts, fix_estimate: estimate } = view.findings;
  const cause = diagnosis?.causes[0];
  const canWrite = projectOf(view).root !== null && estimate && cause && !CAUSES_WITHOUT_PATCH.includes(cause.kind);
  if (!fix && !canWrite) return null;
  const start = (label, classes, title) => canWrite && jobButton(view, "fix", { label, classes, estimate, title });
  const later = laterAttempt("fix", attempts.fix, fix, (attempt) => unprovenFix(withQuotes(view, attempt)));
  let content;
  if (!fix) {
    content = [
      h("h2", "Have the patch written"),
      h("p.dim", "Blackbox tries the smallest patches first, and verifies one. Your files stay as they are."),
      h(".actions", start("Write a fix", "primary")),
    ];
  } else if (fix.verification) {
    const again = !fix.applied && start("Verify the patch again", "", "On today's files, with fresh trials");
    content = provenFix(view, withQuotes(view, fix), again);
  } else {
    content = [unprovenFix(withQuotes(view, fix)), h(".actions", start("Write a fix", ""))];
  }
  return h("section.card.fix", { "data-id": "fix" }, later, content);
}

/** Show a proven patch, the ways to take it, and its proof. */
function provenFix(view, fix, againButton) {
  const { patch, verification } = fix;
  const fileName = `fix-${view.id}.patch`;
  const hasContext = fix.quotes in projectOf(view).quotes;
  const command = `git apply ${hasContext ? "" : "--unidiff-zero "}${fileName}`;
  let advice = ["To apply it, run this in the project's folder: ", h("code.whole-command", command)];
  if (fix.applied) advice = "The project's files have this patch now.";
  if (!patch) advice = `It changes ${fix.files.join(", ")}. Those lines stay on the machine where it was written.`;
  const takeButtons = patch && [
    button("", "Copy patch", () => copyPatch(patch)),
    button("", "Save patch", () => savePatch(patch, fileName)),
  ];
  const appliedBadge = fix.applied && badge("Applied", "good");
  return [
    h("h2", badge("Verified patch", "good"), " ", appliedBadge, " ", staleBadge(fix), " ", prose(capitalize(fix.how))),
    staleNote(fix),
    patch && diffListing(patch),
    h(".actions", takeButtons),
    h("p.dim", advice),
    proofResults(verification),
    passingRuns(verification),
    noteList(unique([...proofCaveats(verification), ...fix.notes])),
    spendingLine(fix),
    againButton && h(".actions", againButton),
  ];
}

/** Say why no patch is proven, and show those that fell short. */
function unprovenFix(fix) {
  const tried = (fix.tried ?? []).map(({ how, why_not, diff }, index) => {
    const fold = diff && h("details.finding-fold", { open: index === 0 }, h("summary", "Its diff"), diffListing(diff));
    const label = h("strong", index === 0 ? "Best lead: " : "Tried: ");
    return h(".tried-patch", h("p", label, prose(how), ", but ", prose(why_not), "."), fold);
  });
  return [
    h("h2", badge("No patch is proven", "warn")),
    h("p", sentence(fix.stopped)),
    checkLine(fix),
    tried,
    noteList(fix.notes),
    spendingLine(fix),
  ];
}

/** Build the card that verifies the user's own edit and shows the result, or return null if neither applies. */
function verificationCard(view) {
  const { verification, attempts, verify_estimate: estimate } = view.findings;
  const { root, edited } = projectOf(view);
  const canVerify = root !== null && estimate && ["done", "error"].includes(view.run.status);
  if (!verification && !(canVerify && (view.run.passed === false || view.findings.diagnosis))) return null;
  const files = Object.keys(edited);
  const isUnverified = files.length > 0 && (!verification || verification.changed_since.length > 0);
  const options = { label: "Verify my edit", classes: isUnverified ? "primary" : "", estimate };
  const details = (result) => verificationDetails(withQuotes(view, result));
  // That nothing had been edited is of no interest once something has.
  const isOutdated = attempts.verification?.changed.length === 0 && files.length > 0;
  return h(
    "section.card.verification",
    { "data-id": "verification" },
    !isOutdated && laterAttempt("verification", attempts.verification, verification, details),
    verification ? details(verification) : verificationOffer(files),
    canVerify && h(".actions", jobButton(view, "verify", options)),
  );
}

/** Say what verifying does, and which files it would be about. */
function verificationOffer(editedFiles) {
  const state =
    editedFiles.length > 0
      ? `Edited since this run: ${truncate(editedFiles.join(", "), 300)}.`
      : "None of its files has been edited since this run.";
  return [
    h("h2", "Test your own edit"),
    h("p.dim", "Your files are tried against the recorded source, and on the runs that passed."),
    h("p", state),
  ];
}

/** Show a verification: its verdict, the edit, both arms, and how the passing runs fare. */
function verificationDetails(verification) {
  const { changed, changes, diff, flags } = verification;
  const [label, tone, outcome] = verificationVerdict(verification);
  const stale = staleBadge(verification);
  const parting = changes.map(({ step, where }) => h("div", `At step ${step}: `, prose(where ?? "")));
  const easier = flags.map(({ file, line, message }) => h("div", h("code", `${file}:${line}`), " ", prose(message)));
  return [
    h("h2", stale || badge(label, tone), stale ? " An earlier edit " : " Your edit ", outcome),
    verification.verdict !== "proven" && h("p", sentence(verification.reason)),
    staleNote(verification),
    diff && diffListing(diff),
    definitionList([
      ["Changed", !diff && changed.join(", ")],
      ["Differs", parting.length > 0 && parting],
      ["Eases a check", easier.length > 0 && easier],
    ]),
    proofResults(verification),
    changed.length > 0 && passingRuns(verification),
    noteList(proofCaveats(verification)),
    spendingLine(verification),
  ];
}

/** Return the label and the tone of a verification, and what it says of the edit. */
function verificationVerdict({ verdict, regressions, finished }) {
  if (regressions.length > 0) {
    const outcome = verdict === "proven" ? "fixes this run, but" : "is not proven to fix this run, and";
    return ["Regression", "bad", `${outcome} breaks ${formatCount(regressions.length, "passing run")}`];
  }
  if (verdict === "proven" && !finished) return ["Cut short", "warn", "fixes this run, but may break others"];
  if (verdict === "proven") return ["Fixed", "good", "fixes this run"];
  if (verdict === "refuted") return ["Refuted", "bad", "does not fix this run"];
  return [capitalize(humanize(verdict)), "warn", "is not proven to fix this run"];
}

/** Say how the passing runs fare under a change, and name those that regressed or could not be checked. */
function passingRuns({ passing, passing_in_all }) {
  const withStatus = (status) => passing.filter((one) => one.status === status);
  const notable = [...withStatus("regressed"), ...withStatus("unchecked")];
  const leftOut = notable.length - MAX_PASSING_RUNS_LISTED;
  return [
    h("p.passing-runs", `Passing runs: ${passing_in_all}.`),
    notable.slice(0, MAX_PASSING_RUNS_LISTED).map(passingRunLine),
    leftOut > 0 && h("p.dim", `And ${formatNumber(leftOut)} more.`),
  ];
}

/** Build the line for a passing run or a pin that regressed or could not be checked. A pin's trials are not kept. */
function passingRunLine({ run, pin, status, reason, repaired, control }) {
  const counts =
    control.trials > 0 &&
    ` It passed ${repaired.passed} of ${repaired.trials} with the change, ` +
      `and ${control.passed} of ${control.trials} without. `;
  const hasTrial = !pin && counts && isAvailable(`runs/${repaired.runs[0]}/outline`);
  return h(
    "p.passing-run",
    status === "regressed" ? badge("Regressed", "bad") : badge("Not checked", "warn"),
    [" ", pin ? h("code", pin) : runLink(run), " ", sentence(reason), counts],
    hasTrial && runLink(repaired.runs[0], { tab: "compare" }, "see one"),
  );
}
