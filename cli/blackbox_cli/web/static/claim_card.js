// Builds the card for a claim, with its chain of evidence and the parts of it that have changed.

const MAX_DEPENDENCIES_SHOWN = 30;

/** Build a claim's card, which offers a recheck only on the present board. */
function claimCard(claim, allClaims, isPresent, refresh) {
  const assumptionCount = claim.assumes.length;
  const premises = claim.on.map((id) => premiseLine(id, allClaims));
  return h(
    "section.card.claim",
    h(".toolbar", claimBadge(claim), h("h3.grow.text", claim.text), isPresent && recheckButton(claim, refresh)),
    claim.changed.slice(0, 8).map((change) => h("p.error", change.text)),
    assumptionCount > 0 &&
      h("p.note", `It rests on ${formatCount(assumptionCount, "assumption")}, with no evidence yet.`),
    definitionList([
      ["Evidence", claim.run && citedValue(claim)],
      ["Builds on", premises.length > 0 && premises],
      ...dependencyRows(claim),
    ]),
    h("p.dim", h("code", claim.id), ` · by ${claim.who} `, timeAgo(claim.time * 1000)),
  );
}

/** Build the badge that says whether a claim holds, or is only assumed. */
function claimBadge(claim) {
  if (claim.assumption) return badge("assumption", "warn");
  return badge(claim.status, claim.status === "valid" ? "good" : "bad");
}

/** Build the Recheck button, or nothing unless the claim has a run and more than another claim has changed. */
function recheckButton(claim, refresh) {
  const ownEvidenceChanged = claim.changed.some((change) => !change.claim);
  if (!claim.run || !ownEvidenceChanged) return null;
  const title = "Run it again, and compare the value";
  return postButton("Recheck", `claims/${claim.id}/recheck`, refresh, { title });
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
  const codeRows = Object.entries(code)
    .slice(0, MAX_DEPENDENCIES_SHOWN)
    .map(([file, functions]) => codeDependencyRow(claim, file, functions));
  const packageVersions = Object.entries(packages).map((nameAndVersion) => nameAndVersion.join(" "));
  return [
    ["Code", codeRows.length > 0 && codeRows],
    ["Whole files", whole && `Any edit of these counts, since ${whole}.`],
    ["Data", chipRow(files.slice(0, MAX_DEPENDENCIES_SHOWN), (file) => fileChip(claim, file))],
    ["Packages", packageVersions.join(", ")],
  ];
}

/** Show a source file and the functions in it that a claim rests on. */
function codeDependencyRow(claim, file, functions) {
  const functionChips = functions.slice(0, MAX_DEPENDENCIES_SHOWN).map((name) => functionChip(claim, file, name));
  return h(".chips", h("strong", fileChip(claim, file)), functionChips);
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
