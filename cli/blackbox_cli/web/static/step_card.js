// Builds the cards of a transcript: one for each step, and one for how the run ended.

const STEP_SOURCE_TONES = { changed: "accent", simulated: "warn", held: "warn" };
const STYLED_LINE_LABELS = ["error", "note", "input", "result", "calls"];
const UNFINISHED_RUN_MESSAGES = {
  running: "Still running…",
  crashed: "The process died before the run ended. Every step that finished is above.",
};

/** Build a step's card, with the followed value highlighted. */
function stepCard(step, { isCause = false, followedValue = "", isFirstWithValue = false } = {}) {
  const header = h(
    "header",
    h("span.index", step.number),
    h("strong", step.name),
    stepSourceBadge(step),
    ["write", "money"].includes(step.effect) && badge(step.effect, "warn"),
    isCause && badge("proven cause", "bad"),
    isFirstWithValue && badge("first appears here", "accent"),
    h("span.dim.grow", stepCardFacts(step)),
  );
  const lines = step.lines.map(([label, text]) => stepLine(label, text, followedValue));
  const classes = [step.kind === "model" ? "model" : "tool"];
  if (step.source === "recorded") classes.push("reused");
  if (isCause) classes.push("cause");
  return h(`article.step.${classes.join(".")}`, { "data-step": step.number }, header, lines);
}

/** Build the badge that says where a step's output came from, or nothing for a live call. */
function stepSourceBadge(step) {
  if (step.source === "live") return null;
  if (step.source === "recorded") return badge("reused");
  return badge(step.source, STEP_SOURCE_TONES[step.source]);
}

/** Write who made a step, how long it took and how many tokens it used. */
function stepCardFacts(step) {
  const tookTime = step.source !== "recorded" && step.seconds > 0;
  return joinFacts(
    step.agent && `by ${step.agent}`,
    tookTime && formatDuration(step.seconds),
    step.tokens && formatCount(step.tokens, "token"),
  );
}

/** Build one labelled line of a step's card. */
function stepLine(label, text, followedValue) {
  const className = STYLED_LINE_LABELS.includes(label) ? label : "";
  return h(`.line.${className}`, h("span", label), h("div", highlight(text, followedValue)));
}

/** Build the card with a run's output or error. */
function outcomeCard(run, followedValue) {
  const recordedNothing = run.steps.length === 0 && run.status !== "running";
  const unfinishedMessage = UNFINISHED_RUN_MESSAGES[run.status];
  return h(
    "article.ending",
    h("header", h("strong", "Outcome"), outcomeBadge(run)),
    recordedNothing && h("p.dim", "This run recorded no calls. To see why: blackbox doctor"),
    run.output != null && h("p.text", highlight(run.output, followedValue)),
    run.traceback && h("pre.dim", run.traceback),
    run.error && h("pre.error", run.error),
    unfinishedMessage && h("p.dim", unfinishedMessage),
    noteList(run.notes),
  );
}
