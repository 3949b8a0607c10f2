// Builds the card for a claim, with its chain of evidence and the parts of it that have changed.

const MAX_DEPENDENCIES_SHOWN = 30;

/** Build what a claim's card holds. */
function claimContent(card) {
  const claim = card.item;
  const assumptionCount = claim.assumes.length;
  const premises = claim.on.map((id) => premiseLine(id, card.list.answer.claims));
  const reasons = claim.changed.map((change) => change.text);
  const failure = claim.status === "stale" && claim.job?.status === "failed" && claim.job.error;
  return [
    h("h3.text", card.isSettled ? badge("withdrawn") : claimBadge(claim), " ", claim.text),
    reasons.length > 0 && staleReasons("It no longer holds.", reasons),
    assumptionCount > 0 &&
      h("p.note", `It rests on ${formatCount(assumptionCount, "assumption")}, with no evidence yet.`),
    definitionList([
      ["Evidence", claim.run && citedValue(claim)],
      ["Builds on", premises.length > 0 && premises],
      ...dependencyRows(claim),
    ]),
    h("p.dim.byline", timeAgo(claim.time * 1000), " · ", h("code", claim.id), ` · by ${claim.who}`),
    recheckFoot(card),
    failure && h("p.error.text", { role: "alert" }, "It could not be rechecked. ", prose(failure)),
  ];
}

/** Build the badge that says whether a claim holds, or is only assumed. */
function claimBadge(claim) {
  if (claim.assumption) return badge("assumption", "warn");
  return badge(claim.status, claim.status === "valid" ? "good" : "bad");
}

/** Offer a recheck on the present board if the claim's own evidence has changed, or say how one is going. */
function recheckFoot(card) {
  const { id, run, changed, job } = card.item;
  if (!run || card.isSettled || card.list.answer.at != null) return null;
  if (job?.status === "running" && card.list.isCurrent) return card.foot(null, "Rechecking…");
  if (job?.status === "done" && card.hasActed) {
    return card.foot(null, `Rechecked: it gave ${job.result.same ? "the same" : "another"} value.`);
  }
  if (!changed.some((change) => !change.claim)) return null;
  const title = "Run it again, and compare the value";
  const isProof = card.item.kind === "proof";
  const spending = isProof ? "Its trials keep to the limits in a run's Options." : "One live run, with no limit.";
  return card.foot(card.button("Recheck", `claims/${id}/recheck`, isProof ? savedLimits : null, { title }), spending);
}

/** Show the value that a claim cites, with a link to the run that gave it. */
function citedValue(claim) {
  const link = runLink(claim.run, { tab: claim.kind === "proof" ? "findings" : null });
  return [h("code", `${claim.cite} = ${JSON.stringify(claim.value)}`), " in run ", link];
}

/** Show a claim that another one builds on. */
function premiseLine(id, allClaims) {
  const premise = allClaims.find((claim) => claim.id === id);
  return h("div", h("code.dim", id), " ", premise?.text ?? "(withdrawn)");
}

/** List the code, data and packages that a claim rests on, as [term, value] pairs. */
function dependencyRows(claim) {
  if (!claim.rests_on) return [];
  const { code, whole, files, packages } = claim.rests_on;
  const codeRows = Object.entries(code).map(([file, functions]) => codeDependencyRow(claim, file, functions));
  const fileChips = files.map((file) => fileChip(claim, file));
  const packageVersions = Object.entries(packages).map((nameAndVersion) => nameAndVersion.join(" "));
  return [
    ["Code", codeRows.length > 0 && firstAndFolded(codeRows, MAX_DEPENDENCIES_SHOWN)],
    ["Whole files", whole && `Any edit of these counts, since ${whole}.`],
    ["Data", files.length > 0 && h(".chips", firstAndFolded(fileChips, MAX_DEPENDENCIES_SHOWN))],
    ["Packages", packageVersions.join(", ")],
  ];
}

/** Show a source file and the functions in it that a claim rests on. */
function codeDependencyRow(claim, file, functions) {
  const functionChips = functions.map((name) => functionChip(claim, file, name));
  return h(".chips", h("strong", fileChip(claim, file)), firstAndFolded(functionChips, MAX_DEPENDENCIES_SHOWN));
}

/** Show a file's name, in red if it has changed since the claim. */
function fileChip(claim, file) {
  const hasChanged = claim.changed.some((change) => change.file === file);
  return h(hasChanged ? "code.error" : "code", file);
}

/** Show a function's name, in red if it has changed since the claim. */
function functionChip(claim, file, name) {
  const hasChanged = claim.changed.some((change) => change.file === file && `${change.function}()` === name);
  return h(hasChanged ? "code.error" : "code", name);
}
