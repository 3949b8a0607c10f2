// Builds one step's part of the conversation: the messages that it was the first to be sent, and then the step itself.

const SPEAKERS = {
  user: { label: "User", className: "user" },
  assistant: { label: "Agent", className: "agent" },
  tool: { label: "Tool result", className: "tool" },
  system: { label: "System", className: "system" },
  developer: { label: "Developer", className: "system" },
};
const FOLD_PREVIEW_LENGTH = 140;
const MAX_UNCLAMPED_SPEECH = 3000;

/** Build the messages that a step was sent. History is folded if the conversation has it elsewhere. */
function heardMessages(heard, { hasEarlierTurns }) {
  const foldOf = ({ history }) => (history === "again" || (history === "handed" && !hasEarlierTurns) ? null : history);
  const groups = [];
  for (const said of heard) {
    if (groups.length === 0 || foldOf(groups.at(-1)[0]) !== foldOf(said)) groups.push([]);
    groups.at(-1).push(said);
  }
  return groups.map((group) => {
    const messages = group.map(heardMessage);
    const fold = foldOf(group[0]);
    if (!fold) return messages;
    const what = fold === "handed" ? "from earlier turns, sent again" : "that the agent's code put into the history";
    return foldedPart(`${formatCount(group.length, "message")} ${what}`, group[0].content, messages);
  });
}

/** Build a message that no step gave. */
function heardMessage({ role, history, content, calls }) {
  const { length } = plainTextOf(content);
  const isSpeech = role === "user" || role === "assistant";
  if (history === "again" && length > FOLD_PREVIEW_LENGTH) {
    return foldedPart(`Sent again, as ${role}`, content, messageCard(role, contentView(content)));
  }
  const body = isSpeech && length <= MAX_UNCLAMPED_SPEECH ? contentView(content) : clampedContent(content);
  const card = messageCard(role, body, calls.map(unmadeCall));
  if (history === "again") card.firstChild.append(badge("again"));
  return card;
}

/** Build a card under the name of whoever speaks in it. */
function messageCard(role, ...content) {
  const { label, className } = Object.hasOwn(SPEAKERS, role) ? SPEAKERS[role] : { label: role, className: "user" };
  return h(`.message.${className}`, h("header", h("strong", label)), content);
}

/** Build a fold that shows a title and the start of a content until it is opened. */
function foldedPart(title, previewed, ...content) {
  const preview = truncate(plainTextOf(previewed), FOLD_PREVIEW_LENGTH);
  return h("details.fold", h("summary", title, " ", h("span.preview.when-closed", preview)), h(".folded", content));
}

/** Build a call that has no step of its own, with its result if a later request held one. */
function unmadeCall(call) {
  return h(
    ".message.tool",
    h("header", h("strong", "Calls"), h("code.recorded", call.name)),
    clampedContent(call.arguments),
    call.result && resultPart(call.result),
  );
}

/** Build a tool's result, which stands under its arguments. */
function resultPart(result) {
  const isEmpty = !plainTextOf(result) && !result.images?.length;
  return h(".returned", h("span.caption", "Result"), isEmpty ? h("p.dim", "Empty.") : clampedContent(result));
}

/** Return the role in which a step speaks. Whatever is neither a model nor a person is shaped like a tool. */
function roleOfStep({ kind }) {
  return { model: "assistant", user: "user" }[kind] ?? "tool";
}

/** Build the card of the step itself. */
function stepMessage(step, block, badges) {
  const role = roleOfStep(step);
  const classes = [SPEAKERS[role].className, step.source === "recorded" ? "reused" : ""];
  return h(
    `article.step.message.${classes.join(".")}`,
    { "data-step": step.number, "aria-label": `Step ${step.number}` },
    h("header", h("span.index", step.number), stepSpeaker(step), badges, h("span.dim.grow", stepFacts(step))),
    role === "tool" ? toolBody(block) : replyBody(step, block),
    block.error && h(".error", clampedContent(block.error)),
    block.files.map(fileChangeFold),
    block.remarks.map((remark) => h("p.note", `${capitalize(remark)}.`)),
  );
}

/** Name who speaks or acts in a step. */
function stepSpeaker(step) {
  if (step.kind === "user") return h("strong", step.agent ?? "User");
  if (step.kind !== "model") return [h("strong.recorded", step.name), step.agent && h("span.dim", `by ${step.agent}`)];
  const namesModel = step.name !== "model" && step.name !== step.agent;
  return [h("strong", step.agent ?? "Agent"), namesModel && h("span.dim", step.name)];
}

/** Build what a model or a person said, and the calls in it. */
function replyBody(step, { thinking, reply, calls = [], made = [] }) {
  const saidNothing = !reply && calls.length === 0 && made.length === 0 && step.status === "done";
  return [
    thinking && foldedPart("Thinking", thinking, contentView(thinking)),
    step.kind === "model" && !reply?.markdown ? clampedContent(reply) : contentView(reply),
    made.length > 0 && h("p.dim", `Calls ${made.map(([number, name]) => `${name} (step ${number})`).join(", ")}.`),
    calls.map(unmadeCall),
    saidNothing && h("p.dim", "The reply is empty, or was not logged."),
  ];
}

/** Build a tool's arguments and result, and each as the model knew it if that differs. */
function toolBody({ arguments: given, asked, result, relayed }) {
  const relayedTitle = relayed?.shortened ? badge("Shortened for the model", "warn") : "As the model got it";
  return [
    clampedContent(given),
    asked && foldedPart("As the model asked for it", asked, contentView(asked)),
    result && resultPart(result),
    relayed && foldedPart(relayedTitle, relayed, contentView(relayed)),
  ];
}

/** Build the fold with the diff of a file that a step changed. */
function fileChangeFold({ name, change, diff }) {
  const summary = h("summary", h("code.recorded", name), ` ${change}`);
  return h("details.fold", summary, h("pre.diff.recorded", diffLines(diff.text)));
}
