// Shows failures grouped by kind.

const PATTERN_TOOLS_SHOWN = 12;
const PATTERN_RUNS_SHOWN = 5;

/** Show a card for each kind of failure. */
async function showPatternsPage(page) {
  const patterns = await getJson("patterns", { examples: PATTERN_RUNS_SHOWN });
  let content = patterns.map(patternCard);
  if (patterns.length === 0) {
    content = emptyState("No run has failed", h("p", "Failures are grouped here by agent, cause, error and tools."));
  }
  page.show("Patterns", h(".page.narrow", h("h1", "Failures by kind"), content));
}

/** Build the card for one kind of failure. */
function patternCard(pattern) {
  const repairLinks = pattern.repairs.map(({ run, step, name }) => {
    const label = name === "unknown" ? `a repair of step ${step}` : `a repair of step ${step} (${name})`;
    return h("div", runLink(run, { tab: "findings" }, label));
  });
  // Of a log with no times, only the time of its import is known.
  const isTimed = pattern.examples[0].has_start_time;
  const allFailures = h("a", { href: addressOf("runs", { name: pattern.agent, outcome: "failed" }) }, pattern.agent);
  const title = [formatCount(pattern.count, "failure"), h("span.dim", " of "), allFailures];
  return h(
    "section.card",
    h("h2", title, " ", pattern.new && isTimed && badge("new", "warn")),
    definitionList([
      ["Cause", pattern.cause && h("code", pattern.cause)],
      ["Error", pattern.error && h("code.error", pattern.error.replace(/^unknown: /, ""))],
      ["Tools", pattern.tools.length > 0 && toolSequence(pattern.tools)],
      ["Proven", repairLinks.length > 0 && repairLinks],
      [isTimed ? "Last seen" : "Imported", timeAgo(pattern.last_seen * 1000)],
      ["Runs", patternRunLinks(pattern)],
    ]),
  );
}

/** Show the first tools that the failing runs called, in order. */
function toolSequence(tools) {
  return h("code", tools.slice(0, PATTERN_TOOLS_SHOWN).join(" → "), tools.length > PATTERN_TOOLS_SHOWN && " …");
}

/** Link to the first few runs of a pattern, and fold the rest. */
function patternRunLinks(pattern) {
  const items = pattern.examples.map((run) => h("li", runLink(run.id), " ", run.title));
  const others = pattern.runs.slice(items.length);
  const otherLinks = chipRow(others, (id) => runLink(id));
  const fold = otherLinks && h("details", h("summary.dim", `${formatNumber(others.length)} more`), otherLinks);
  return [h("ul.pattern-runs", items), fold];
}
