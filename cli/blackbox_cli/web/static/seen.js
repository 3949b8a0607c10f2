// Shows what a model step was sent, as its difference from the step before and from a passing run.

// Context that the model has lost comes first, since that is what is looked for.
const MESSAGE_CHANGE_TONES = {
  dropped: "bad",
  cut: "bad",
  reworded: "warn",
  extended: "warn",
  moved: "warn",
  added: "good",
};

/** Build both comparisons for a model step. */
async function modelSawView(view, step, onSelect) {
  const path = `runs/${view.id}/seen/${step.number}`;
  const [previous, passing] = await Promise.all([getJson(`${path}/previous`), !OFFLINE && getJson(`${path}/passing`)]);
  return [againstPrevious(view.run, previous, onSelect), passing && againstPassing(view.run, passing)];
}

/** Build the comparison with the model step before. */
function againstPrevious(run, seen, onSelect) {
  const stepButton = (number) => button("link", `step ${number}`, () => onSelect(number));
  const shortened = seen.shortened.map((number) =>
    h(
      "p",
      badge("cut", "bad"),
      ` It got only part of what ${run.steps[number - 1].name} returned at `,
      stepButton(number),
    ),
  );
  if (!seen.step) {
    return h("section.seen", h("h3", "Against the previous step"), shortened, h("p.dim", "No model step came before."));
  }
  // A request usually only adds to the one before, and the conversation shows that already.
  const changes = requestChanges(seen, "before", { foldsAdded: true });
  const inEarlierTurn = runLink(seen.run, { step: seen.step }, `step ${seen.step} of the turn before`);
  return h(
    "section.seen",
    h("h3", "Against the previous model step, ", seen.run === run.id ? stepButton(seen.step) : inEarlierTurn),
    seen.is_stored && h("p.note", "The provider keeps the earlier messages, so only new ones are sent."),
    shortened,
    changes,
  );
}

/** Build the comparison with the step in the same place in a passing run. */
function againstPassing(run, seen) {
  if (!seen.run) {
    return h("section.seen", h("h3", "Against a passing run"), h("p.dim", "No other run of this agent has passed."));
  }
  const kind = seen.is_fork ? "a passing fork" : "a passing run";
  const wholeRuns = runLink(run.id, { tab: "compare", with: seen.run }, "Compare the whole runs");
  return h(
    "section.seen",
    h("h3", "Against ", runLink(seen.run, { step: seen.step }, seen.step ? `step ${seen.step} of ${kind}` : kind)),
    !seen.same_input && !seen.is_fork && h("p.note", "That run had another input, so much may differ for that reason."),
    seen.step ? requestChanges(seen, "passing") : h("p.dim", "No step of that run lines up with this one."),
    h("div", wholeRuns),
  );
}

/** List the messages, tools and settings that differ. */
function requestChanges({ messages, tools, settings, shortened = [] }, otherLabel, { foldsAdded = false } = {}) {
  if (messages.length + tools.length + settings.length === 0) return h("p.dim", "It was sent the same.");
  const byChange = Map.groupBy(messages, (message) => message.change);
  const changes = Object.keys(MESSAGE_CHANGE_TONES).filter((change) => byChange.has(change));
  const tally = (change) => badge(`${byChange.get(change).length} ${change}`, MESSAGE_CHANGE_TONES[change]);
  const lostNothing = !byChange.has("dropped") && !byChange.has("cut") && shortened.length === 0;
  const labels = [otherLabel, "here"];

  function listed(change) {
    const nodes = byChange.get(change).map(messageChange);
    if (change !== "added" || !foldsAdded) return nodes;
    return h("details.fold", h("summary", "What was added"), h(".folded", nodes));
  }

  return [
    h(".chips", changes.map(tally), lostNothing && h("span.dim", "No message was dropped or cut.")),
    differenceList(settings, labels),
    tools.map((tool) => toolChange(tool, labels)),
    changes.map(listed),
  ];
}

/** Show a tool that is offered in only one of the requests, or differently. */
function toolChange({ name, change, differences }, labels) {
  const tone = { removed: "bad", changed: "warn", added: "good" }[change];
  const heading = h("header", badge(change, tone), "tool ", h("code", name));
  return h(".changed-message", heading, change === "changed" && differenceList(differences, labels));
}

/** Show a message that one side lacks in full, and one that both have by the lines that differ. */
function messageChange({ change, role, old_place, new_place, old_length, new_length, text, lines, more_lines }) {
  const place = unique([old_place, new_place].filter(Boolean)).join(" → ");
  const hasNewLength = change === "cut" || change === "extended";
  const lengths = hasNewLength && `from ${formatNumber(old_length)} to ${formatCount(new_length, "character")}`;
  const shade = { dropped: "removed", added: "added" }[change] ?? "";
  const body = lines.length > 0 ? h("pre.diff.recorded", lines.map(changedLine)) : h(`pre.recorded.${shade}`, text);
  return h(
    ".changed-message",
    { "data-change": change },
    h(
      "header",
      badge(change, MESSAGE_CHANGE_TONES[change]),
      h("strong", role),
      h("span.dim", joinFacts(place, lengths)),
    ),
    clamped(body, body.textContent),
    more_lines > 0 && h("p.note", `${formatCount(more_lines, "more line")} differ.`),
  );
}

/** Show a line with its removed words struck out, and its added ones underlined. */
function changedLine({ pieces }) {
  const tags = { same: "span", removed: "del", added: "ins" };
  return h(
    "span",
    pieces.map(({ state, text }) => h(tags[state], text)),
    "\n",
  );
}
