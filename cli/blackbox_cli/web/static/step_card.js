// Builds a step's badges and facts, its short card for comparing runs, and the card for how a run ended.

const STEP_SOURCE_TONES = { changed: "accent", simulated: "warn", held: "warn" };
const STYLED_LINE_LABELS = ["error", "input", "result", "calls"];
const UNFINISHED_RUN_MESSAGES = {
  running: "Still running…",
  crashed: "The process died before the run ended. Every step that finished is above.",
  lost: "Its host has died or gone silent. Every step that reached this store is above.",
};

/** Build a card with a step in a few lines. */
function stepCard(step) {
  const header = h(
    "header",
    h("span.index", step.number),
    h("strong", step.name),
    stepBadges(step),
    h("span.dim.grow", joinFacts(step.agent && `by ${step.agent}`, stepFacts(step))),
  );
  const lines = step.lines.map(([label, text]) => stepLine(label, text));
  const classes = [step.kind === "model" ? "agent" : "tool", step.source === "recorded" ? "reused" : ""];
  return h(`article.step.short.${classes.join(".")}`, { "data-step": step.number }, header, lines);
}

/** Build the badges that say where a step's output came from, what it may change, and what was found about it. */
function stepBadges(step, { isCause = false, isFirstSeen = false } = {}) {
  const source = step.source === "recorded" ? "reused" : step.source;
  return [
    step.source !== "live" && badge(source, STEP_SOURCE_TONES[step.source]),
    ["write", "money"].includes(step.effect) && badge(step.effect, "warn"),
    isCause && badge("proven cause", "bad.cause"),
    isFirstSeen && badge("first appears here", "accent"),
  ];
}

/** Write how long a step took and how many tokens it used, as far as that is known. */
function stepFacts(step) {
  return joinFacts(
    step.source !== "recorded" && formatDuration(step.seconds),
    step.tokens && formatCount(step.tokens, "token"),
  );
}

/** Build one labelled line of a step's card. */
function stepLine(label, text) {
  const className = STYLED_LINE_LABELS.includes(label) ? label : "";
  return h(`.line.${className}`, h("span", label), h("div", text));
}

/** Build the card with a run's output or error. An output that only repeats the `lastReply` above it is left out. */
function outcomeCard(run, lastReply) {
  const recordedNothing = run.steps.length === 0 && run.status !== "running";
  const unfinishedMessage = UNFINISHED_RUN_MESSAGES[run.status];
  // Then the error is Blackbox's own account of why, and not the agent's.
  const isPaused = ["held", "stopped", "diverged"].includes(run.status);
  let output = run.output != null && clamped(h("p.text.recorded", run.output), run.output);
  if (lastReply && run.output?.trim() === lastReply.trim()) output = h("p.dim", "Its output is the reply above.");
  return h(
    "article.ending",
    h("header", h("strong", "Outcome"), outcomeBadge(run)),
    recordedNothing &&
      h("p.dim", "This run recorded no calls. To see why, run ", h("code", `blackbox doctor ${run.id}`)),
    output,
    run.traceback && clamped(h("pre.dim.recorded", run.traceback), run.traceback),
    run.error && (isPaused ? h("p.note.text", prose(run.error)) : h("pre.error.recorded", run.error)),
    unfinishedMessage && h("p.dim", unfinishedMessage),
    noteList(run.notes),
  );
}
