// Shows a diagnosis: its proven causes on their lines, or else its suspects.

const CAUSE_DESCRIPTIONS = {
  bad_instruction: "An instruction that misleads the model.",
  misleading_content: "Content that misleads the model.",
  lost_context: "The agent had something that it did not send.",
  bad_code: "A fault in the code.",
  bad_setting: "A bad setting.",
  bad_tool_result: "A bad tool result.",
  usual_mistake: "A mistake that the model usually makes here.",
  bad_luck: "Bad luck: asked again, the model usually gets it right.",
  bad_input: "An input that a fork had changed.",
};
const MAX_SUSPECTS_SHOWN = 10;

/** Build a compact card for a step that is a proven cause, or return null for any other step. */
function causeAtStep(view, number) {
  const diagnosis = view.findings?.diagnosis;
  const cause = diagnosis?.causes.find((one) => one.step === number);
  if (!cause) return null;
  const { repaired, control } = diagnosis.proof;
  const counts = `${repaired.passed} of ${repaired.trials} passed, against ${control.passed} of ${control.trials}`;
  return h(
    "section.card.cause-summary",
    h("p", badge("Proven cause", "good"), " ", staleBadge(diagnosis), " ", CAUSE_DESCRIPTIONS[cause.kind]),
    cause.source && h("p", siteLink(view, cause.source)),
    (cause.source?.text || cause.text) && h("pre", cause.source?.text || cause.text),
    h("p.dim", `Repaired, ${counts} without. `, runLink(view.id, { tab: "findings" }, "See the proof")),
  );
}

/** Show the body of a diagnosis's card. One for which no trial could be run is no more than a ranking. */
function diagnosisDetails(view, diagnosis) {
  const { causes, proof } = diagnosis;
  if (causes.length > 0) {
    return [
      causes.map((cause) => provenCause(view, cause, causes.length)),
      proofResults(proof),
      pathToAnswer(view.run, causes[0].path ?? []),
      ruledOutFold(diagnosis),
      staleNote(diagnosis),
      noteList(unique([...proofCaveats(proof), ...diagnosis.notes])),
      spendingLine(diagnosis),
    ];
  }
  if (isOnlyRanking(diagnosis)) return rankingDetails(view.run, diagnosis, sentence(diagnosis.stopped));
  return [
    h("h2", badge("No cause is proven", "warn"), " ", diagnosis.finished === false && "The diagnosis was cut short"),
    h("p", sentence(diagnosis.stopped)),
    checkLine(diagnosis),
    h("h3", "Suspects, likeliest first"),
    suspectList(view.run, diagnosis.suspects.slice(0, 5)),
    ruledOutFold(diagnosis),
    noteList(diagnosis.notes),
    spendingLine(diagnosis),
  ];
}

/** Say whether a diagnosis could try nothing, as for a run that has no check. */
function isOnlyRanking({ causes, check, trials }) {
  return causes.length === 0 && !check && trials === 0;
}

/** Show the steps as they are ranked, with `whyNoTrials` if trials were asked for. */
function rankingDetails(run, ranking, whyNoTrials) {
  return [
    h("h2", badge("Ranking"), " Suspects, likeliest first"),
    h("p.dim", "Nothing was run again, so these are leads, and none is proven."),
    whyNoTrials && h("p.note", whyNoTrials),
    ranking.suspects.length > 0 ? suspectList(run, ranking.suspects) : h("p", "The run has no steps."),
    noteList(ranking.notes),
    ranking.live_model_calls > 0 && spendingLine(ranking),
  ];
}

/** List suspect steps, each with the evidence against it and the repairs that were tried. */
function suspectList(run, suspects) {
  const items = suspects.slice(0, MAX_SUSPECTS_SHOWN).map((suspect) => {
    const evidence = suspect.evidence.slice(0, 3).map((text) => h("div", prose(text)));
    const attempts = suspect.tried.map((text) => h(".dim", "Tried ", prose(text)));
    const score = h("span.dim", ` score ${suspect.score.toFixed(1)}`);
    return h("li", stepLink(run, suspect.step), score, evidence, attempts);
  });
  return h("ol.suspects", items);
}

/** Describe a proven cause, on its line if it has one, with its evidence and its repair. */
function provenCause(view, cause, total) {
  const { run } = view;
  const { source } = cause;
  const evidence = cause.evidence.slice(0, 4).map((text) => h("div", prose(text)));
  const reachedLink = (number) => runLink(run.id, { step: number }, `step ${number}`);
  const hasPath = cause.path?.length > 0;
  const step = stepLink(run, cause.step);
  const oneOfMany = total > 1 && ` It is one of ${total} causes that all need repair.`;
  return [
    h("h2", badge("Proven cause", "good"), " ", source ? `${source.file}:${source.line}` : step),
    h("p", CAUSE_DESCRIPTIONS[cause.kind], source && [" It first shows at ", step, "."], oneOfMany),
    source ? sourceExcerpt(view, source, "faulty") : causeWithoutLine(view, cause),
    definitionList([
      ["Evidence", evidence.length > 0 && evidence],
      ["Repair", [h("div", prose(cause.how)), repairDetails(cause)]],
      ["Reached", !hasPath && chipRow(cause.reached.slice(0, 20), reachedLink)],
      ["Alone", cause.alone && describeAlone(cause.alone)],
    ]),
  ];
}

/** Show the text of a cause that has no line of its own, and lead to where its step is defined or called. */
function causeWithoutLine(view, { text, name, defined_at, called_at }) {
  const quoted = text && h("pre", text);
  if (defined_at) {
    const call = called_at && [" It is called at ", siteLink(view, called_at), "."];
    const lead = h("p.dim", "No single line is proven. This is where ", h("code", name), " is defined.", call);
    return [quoted, lead, sourceExcerpt(view, defined_at, "cited")];
  }
  if (!called_at) return quoted;
  const lead = h("p.dim", "No single line is proven. This is where the step was called.");
  return [quoted, lead, sourceExcerpt(view, called_at, "cited")];
}

/** Show the patch that proved a cause, or else how the step's output differs once it is repaired. */
function repairDetails({ repair, diff, source, path }) {
  if (typeof repair === "string") return diffListing(repair);
  if (source && path?.length > 0) return null;
  return differenceList(diff.slice(0, 6), ["recorded", "repaired"]);
}

/** Write whether a fault breaks a passing run by itself. */
function describeAlone({ failed, trials }) {
  const verb = 2 * failed > trials ? "breaks" : "does not break";
  return `It ${verb} a passing run: ${failed} of ${trials} failed with it put in.`;
}

/** Show the way from a cause to the wrong answer, with what a repaired trial did at each point. */
function pathToAnswer(run, path) {
  if (path.length === 0) return null;
  const points = path.map(({ step, recorded, repaired }) =>
    h(
      ".contrast",
      step ? stepLink(run, step) : h("span.dim", "output"),
      h(".side.removed", h("span", "recorded"), h("code", recorded)),
      repaired && h(".side.added", h("span", "repaired"), h("code", repaired)),
    ),
  );
  return h("details.finding-fold", { open: true }, h("summary", "From there to the wrong answer"), points);
}

/** Fold away what a diagnosis has compared or tried, and found not to be the cause. */
function ruledOutFold({ ruled_out = [] }) {
  if (ruled_out.length === 0) return null;
  const items = ruled_out.map((text) => h("li", prose(text)));
  return h("details.finding-fold", { "data-id": "ruled out" }, h("summary", "Ruled out"), h("ul", items));
}
