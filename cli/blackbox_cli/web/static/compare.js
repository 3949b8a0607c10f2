// Shows a run's Compare tab: another run on the left, this one on the right, and their steps aligned.

const EQUAL_STEPS_SHOWN = 3;
const PAIRS_PER_WINDOW = 120;

/** Build the tab that compares the run with another, usually its parent. */
async function compareTab(view, otherName) {
  const { run: right, findings } = view;
  const otherPath = `runs/${encodeURIComponent(otherName)}`;
  const [left, comparison] = await Promise.all([
    getJson(`${otherPath}/outline`),
    getJson(`${otherPath}/compare/${right.id}`),
  ]);
  const isFork = left.id === right.parent;
  const labels = isFork ? ["parent", "fork"] : [left.id.slice(0, 6), right.id.slice(0, 6)];
  const titles = [left, right].map((run, index) => h("h2", capitalize(labels[index]), " ", runLink(run.id)));

  const canProve = !OFFLINE && isFork && findings.change && !right.trial && !left.passed;
  const proveButton = canProve ? await proveChangeButton(view, left.id, findings.change) : null;
  return h(
    ".page.compare",
    isFork && savingsCard(findings.savings, proveButton),
    h(".pair.titles", titles),
    h(".pair", outcomeCard(left), outcomeCard(right)),
    alignedSteps(left, right, comparison.steps, labels),
  );
}

/** Build the card with what a fork saved by reusing its parent's steps. */
function savingsCard(savings, proveButton) {
  const figure = (amount, caption) => amount !== "" && h("div", h("strong", amount), h("span.dim", caption));
  return h(
    ".savings.card",
    figure(savings.steps_reused, "steps reused"),
    figure(savings.steps_executed, "executed"),
    figure(savings.tokens_saved ? formatNumber(savings.tokens_saved) : "", "tokens saved"),
    figure(formatDollars(savings.cost_saved || null), "saved"),
    figure(formatDuration(savings.seconds_saved), "saved"),
    h("span.grow"),
    proveButton,
  );
}

/** Build the button that proves a fork's change, and goes to the parent, to which the proof belongs. */
async function proveChangeButton(view, parentId, change) {
  async function prove() {
    await post(`runs/${parentId}/prove`, {
      ...view.options.read({ withLimits: true }),
      step: change.step,
      change: { kind: change.kind, value: new RawJson(change.text, "The change") },
    });
    navigate(`runs/${parentId}`, { tab: "findings" });
  }
  const { estimate } = await getJson(`runs/${parentId}/drafts/${change.step}`);
  const label = [labelWithEstimate("Prove this change", estimate), view.options.limitLabel()];
  const title = "One fork may be luck. This tests the change against a control";
  return actionButton("primary", label, `prove ${view.id}`, prove, {
    title,
  });
}

/** Build the pairs of steps, from just before the first pair that differs, whose differences are spelt out. */
function alignedSteps(left, right, pairs, labels) {
  const node = h(".pairs", { "data-keep": `${left.id} ${left.status} ${right.status} ${pairs.length}` });
  const firstDifferent = pairs.findIndex((pair) => pair.state !== "same");
  let windowStart = Math.max(0, firstDifferent - EQUAL_STEPS_SHOWN);
  let windowEnd = windowStart + PAIRS_PER_WINDOW;

  function pairRow(pair) {
    const differences = pair === pairs[firstDifferent] && pairDifferences(pair, labels);
    return h(`.pair.${pair.state}`, comparedStep(left, pair.left), comparedStep(right, pair.right), differences);
  }

  function showEarlier() {
    windowStart = Math.max(0, windowStart - PAIRS_PER_WINDOW);
    draw();
  }

  function showLater() {
    windowEnd += PAIRS_PER_WINDOW;
    draw();
  }

  function draw() {
    fill(
      node,
      windowStart > 0 && button("more", `Show ${formatCount(windowStart, "equal step")} before`, showEarlier),
      pairs.slice(windowStart, windowEnd).map(pairRow),
      windowEnd < pairs.length && button("more", "Show later steps", showLater),
    );
  }

  draw();
  return node;
}

/** Build one side of a pair: a card that links to the step, or a gap if that run has no such step. */
function comparedStep(run, number) {
  if (!number) return h(".absent", "no such step");
  return runLink(run.id, { step: number }, stepCard(run.steps[number - 1]));
}

/** Show how a pair differs, leaving out the messages sent to the model unless nothing else does. */
function pairDifferences({ differences }, labels) {
  const outsideMessages = differences.filter(([field]) => !field.startsWith("input.messages"));
  return h(".between", differenceList(outsideMessages.length > 0 ? outsideMessages : differences, labels));
}
