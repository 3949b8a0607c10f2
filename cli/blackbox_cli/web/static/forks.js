// Shows a run's Forks tab: the tree of its whole family.

const MAX_TREE_DEPTH = 8;

/** Build the Forks tab. */
function forksTab({ run, findings }) {
  // The family always holds the run itself.
  if (findings.forks.length <= 1) {
    const advice = !OFFLINE && h("p", "Choose a step, and press Edit and fork.");
    return h(".page.narrow", emptyState("No forks yet", advice));
  }
  const items = findings.forks.map((fork) => forkItem(fork, fork.id === run.id));
  return h(".page.narrow", h("ul.tree.card", items));
}

/** Build one run's line in the tree, indented by its depth. */
function forkItem(fork, isCurrent) {
  return h(
    isCurrent ? "li.here" : "li",
    { style: { "--depth": Math.min(fork.depth, MAX_TREE_DEPTH) } },
    outcomeBadge(fork),
    runLink(fork.id, { tab: fork.parent ? "compare" : null }),
    h("span.dim", fork.depth > 0 ? `at step ${fork.forked_at}` : "original"),
    h("span.result.grow", fork.error ?? fork.output),
    timeAgo(fork.started_at),
  );
}
