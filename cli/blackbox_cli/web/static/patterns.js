// Shows failures grouped by kind.

const PATTERN_TOOLS_SHOWN = 12;
const PATTERN_RUNS_SHOWN = 8;

/** Show a card for each kind of failure. */
async function showPatternsPage(page) {
  const patterns = await getJson("patterns");
  let content = patterns.map(patternCard);
  if (patterns.length === 0) {
    content = emptyState("No run has failed", h("p", "Failures are grouped here by agent, cause, error and tools."));
  }
  page.show("Patterns", h(".page.narrow", h("h1", "Failures by kind"), content));
}

/** Build the card for one kind of failure. */
function patternCard(pattern) {
  const title = [formatCount(pattern.count, "failure"), h("span.dim", " of "), pattern.agent];
  const repairLinks = pattern.repairs.map((repair) =>
    runLink(repair.run, { tab: "findings" }, `a repair of step ${repair.step} (${repair.name}) `),
  );
  return h(
    "section.card",
    h("h2", title, " ", pattern.new && badge("new", "warn")),
    definitionList([
      ["Cause", pattern.cause && h("code", pattern.cause)],
      ["Error", pattern.error && h("code.error", pattern.error)],
      ["Tools", pattern.tools.length > 0 && toolSequence(pattern.tools)],
      ["Proven", repairLinks.length > 0 && repairLinks],
      ["Last seen", timeAgo(pattern.last_seen * 1000)],
      ["Runs", patternRunLinks(pattern)],
    ]),
  );
}

/** Show the first tools that the failing runs called, in order. */
function toolSequence(tools) {
  return h("code", tools.slice(0, PATTERN_TOOLS_SHOWN).join(" → "), tools.length > PATTERN_TOOLS_SHOWN && " …");
}

/** Link to the first few runs of a pattern, and count the rest. */
function patternRunLinks(pattern) {
  const links = pattern.runs.slice(0, PATTERN_RUNS_SHOWN).map((id) => runLink(id));
  const remaining = pattern.count - PATTERN_RUNS_SHOWN;
  return h(".chips", links, remaining > 0 && h("span.dim", `and ${remaining} more`));
}
