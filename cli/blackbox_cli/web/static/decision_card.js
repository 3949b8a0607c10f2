// Builds the card that asks a person for a decision. One about a call shows exactly what would be called.

const LONG_ARGUMENT = 500;
const CALL_NOUNS = { money: "payment", write: "write" };
// A receipt such as 12e45 is valid JSON too, but is meant as text.
const JSON_SCALAR = /^(-?(0|[1-9]\d*)(\.\d+)?|true|false|null)$/;

/** Describe the section of waiting decisions, which Live and Evidence share. */
function decisionSection() {
  return {
    heading: "Waiting for you",
    kind: "decision",
    itemsOf: (answer) => answer.decisions,
    idOf: (decision) => decision.id,
    outcomeOf: (decision) => ["decision", decision.id],
    draftOf: resultDraftName,
    buildContent: decisionContent,
  };
}

/** Name the draft of the result that is typed for a decision. */
function resultDraftName(decision) {
  return `decision.${decision.id}.result`;
}

/** Build what a decision's card holds. On the board of the past, it cannot be answered. */
function decisionContent(card) {
  const decision = card.item;
  const isAboutCall = decision.about === "call";
  const canAnswer = card.list.answer.at == null;
  // The call is shown in full, so the line of evidence that quotes it says nothing more.
  const evidence = decision.evidence.filter((line) => !(decision.call && line.startsWith(`${decision.step}. `)));
  const origin = decision.run && [" · run ", runLink(decision.run, { step: decision.step })];
  return [
    h("h3.text", decisionTitle(decision), decision.stale && [" ", badge("stale", "bad")]),
    decision.call && [callInFull(decision.call), h("p.text", prose(questionWithoutArguments(decision)))],
    evidence.length > 0 && h("pre", evidence.join("\n")),
    decision.stale && staleReasons("Its evidence no longer holds.", decision.changed),
    h("p.dim.byline", timeAgo(decision.time * 1000), origin, ` · asked by ${decision.who}`),
    canAnswer && isAboutCall && resultField(card),
    canAnswer && (card.isSettled ? card.foot(null, describeAnswer(card)) : card.foot(choiceButtons(card))),
  ];
}

/** Return a decision's heading. An agent's own question is shown as it was written. */
function decisionTitle({ call, attempt, about, question }) {
  if (!call) return about ? prose(question) : question;
  const noun = CALL_NOUNS[call.effect] ?? "call";
  return attempt > 0 ? `Did this ${noun} happen?` : `Allow this ${noun}?`;
}

/** Show a call's tool and each of its arguments, uncut. */
function callInFull({ tool, arguments: namesAndValues }) {
  // A long value scrolls by itself, so that it cannot push an amount out of sight.
  const show = (value) => (value.length > LONG_ARGUMENT ? h("pre.long", { tabindex: 0 }, value) : h("pre", value));
  const rows = namesAndValues.map(([name, value]) => [h("code", name), show(value)]);
  return h(".call-in-full", h("strong", h("code", tool)), definitionList(rows));
}

/** Return a question about a call without the arguments that it quotes, perhaps cut short, since those are shown. */
function questionWithoutArguments({ question, call }) {
  const spelled = `${call.tool}(${call.arguments.map(([name, value]) => `${name}=${value}`).join(", ")})`;
  const start = question.indexOf(`${call.tool}(`);
  if (start < 0 || call.arguments.length === 0) return question;
  let length = 0;
  while (length < spelled.length && question[start + length] === spelled[length]) length++;
  const rest = question.slice(start + length);
  const isWholeQuote = length === spelled.length || rest.startsWith("…");
  return isWholeQuote ? `${question.slice(0, start)}${call.tool}(…)${rest.replace(/^…/, "")}` : question;
}

/** Show why something is stale, with all but the first reasons folded away. */
function staleReasons(lead, reasons) {
  const lines = reasons.map((reason) => h("p", prose(reason)));
  return h(".stale-reasons", h("strong", lead), firstAndFolded(lines, 4));
}

/** Return the first `count` nodes, and a fold with the others if there are any. */
function firstAndFolded(nodes, count) {
  const others = nodes.slice(count);
  const fold = others.length > 0 && h("details", h("summary.dim", `${formatNumber(others.length)} more`), others);
  return [nodes.slice(0, count), fold];
}

/** Build the field for what a call gave, with a line that says how it will be read. */
function resultField(card) {
  const input = h("input", {
    placeholder: "A receipt, as text or JSON",
    autocomplete: "off",
    spellcheck: "false",
    readonly: card.isSettled,
    oninput: () => card.list.draw(),
  });
  const label = card.item.attempt > 0 ? "Its result, if it did happen" : "Its result, if you did it some other way";
  const { isTyped, hint } = readTypedResult(card.item);
  return h(
    card.isSettled && !isTyped ? ".result-field.unused" : ".result-field",
    h("label.field", h("span", label), withDraft(resultDraftName(card.item), input)),
    h("p.dim.byline", { role: "status" }, !card.isSettled && hint),
  );
}

/** Read the result that is typed for a decision. Return whether there is any, its `value` to send, and a `hint`. */
function readTypedResult(decision) {
  const text = readDraft(resultDraftName(decision)).trim();
  if (!text) return { isTyped: false, hint: "A result typed here stands in for the call." };
  const otherwise = "Clear it to choose otherwise.";
  const isMeantAsJson = /^[[{"]/.test(text) || JSON_SCALAR.test(text);
  if (!isMeantAsJson) return { isTyped: true, value: text, hint: `Read as text. ${otherwise}` };
  try {
    return { isTyped: true, value: new RawJson(text, "The result"), hint: `Read as JSON. ${otherwise}` };
  } catch {
    return { isTyped: true, hint: "Not valid JSON. For text, put it in double quotes." };
  }
}

/** Build a button for each answer. While a result is typed, the only one that is on is the one that uses it. */
function choiceButtons(card) {
  const decision = card.item;
  const choose = (label, fields, isOff) =>
    card.button(label, `decisions/${decision.id}`, () => ({ ...fields, stale: decision.stale }), { isOff });
  if (decision.about !== "call") {
    const isGuardians = decision.who === "guardian";
    return decision.options.map((choice) => choose(isGuardians ? capitalize(choice) : choice, { choice }));
  }
  const { isTyped, value } = readTypedResult(decision);
  const isInDoubt = decision.attempt > 0;
  const useLabel = isInDoubt ? "It did happen: use this result" : "Use this result instead";
  return [
    choose(useLabel, { choice: "deny", result: value }, value === undefined),
    choose(isInDoubt ? "It did not: make the call" : "Make the call", { choice: "approve" }, isTyped),
    choose("Do not make it", { choice: "deny" }, isTyped),
  ];
}

/** Say how a decision was answered, and by whom. */
function describeAnswer({ item: decision, outcome: answer }) {
  if (!answer) return "It no longer waits.";
  const { who } = answer;
  if (decision.about !== "call") return `Answered “${answer.choice}” by ${who}.`;
  const unused = readTypedResult(decision).isTyped && h("strong", " What you typed was not used.");
  if (answer.outcome) return [`Given a result by ${who}. A resume uses it, and does not make the call.`, unused];
  if (answer.choice === "approve") return [`Approved by ${who}. A resume makes the call.`, unused];
  return [`Denied by ${who}. A resume does not make the call.`, unused];
}
