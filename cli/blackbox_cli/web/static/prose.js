// Shows the messages of Blackbox's library, which are written for a terminal, as they should read on a page.
//
// A message may quote a recording, which must stay as it is. So only the library's own phrases are reworded, never a
// flag by itself, and whatever stands in quotation marks is passed over. The phrases are in prose_wording.js.

// Text in quotation marks, perhaps cut short. An apostrophe opens none.
const QUOTED_TEXT = /"(?:[^"\\\n…]|\\.|…(?=[^\n"]*"))*["…]|(?<![\w`])'(?:[^'\\\n]|\\.)*'(?!\w)/;
// One word of a command line, without the punctuation that follows it.
const COMMAND_WORD = /'[^'\n]*'|\.\.\.|\S*[^\s.,;:)]/;
// A command that a message suggests, which ends with its clause.
const SUGGESTED_COMMAND = new RegExp(`(?<=: )blackbox(?: (?!with |or )(?:${COMMAND_WORD.source}))+`);

let proseRules = null;

/** Split one of Blackbox's own messages into children, which name the page's controls and show commands as code. */
function prose(message) {
  proseRules ??= makeProseRules();
  const rules = proseRules.filter(({ pattern }) => message.search(pattern) >= 0);
  const children = [];
  let position = 0;
  while (true) {
    const { match, build } = firstMatch(rules, message, position);
    if (!match) return [...children, message.slice(position)];
    children.push(message.slice(position, match.index), build(match));
    position = match.index + match[0].length;
  }
}

/** Return the earliest `match` of any rule from a position on, the longest of those, and its rule's `build`. */
function firstMatch(rules, message, position) {
  const found = rules.flatMap(({ pattern, build }) => {
    pattern.lastIndex = position;
    const match = pattern.exec(message);
    return match ? [{ match, build }] : [];
  });
  found.sort((one, other) => one.match.index - other.match.index || other.match[0].length - one.match[0].length);
  return found[0] ?? {};
}

/** Return the rules, each a `pattern` and a function that builds what stands for its match. */
function makeProseRules() {
  const rule = (source, build) => ({ pattern: new RegExp(source, "g"), build });
  // An exported page has no controls, so its reader is better off with the flags.
  const wordings = OFFLINE ? [] : [...PAGE_WORDING, ...optionWordings()];
  return [
    ...wordings.map(([phrase, wording]) => rule(phrasePattern(phrase), (match) => buildWording(wording, match))),
    rule(QUOTED_TEXT.source, ([text]) => text),
    rule(SUGGESTED_COMMAND.source, ([command]) => h("code", command)),
    rule("`([^`\\n]+)`", ([, text]) => h("code", text)),
  ];
}

/** Return the wording for the server's refusals that name an option of the API. */
function optionWordings() {
  return JOB_OPTION_FIELDS.flatMap(({ name }) => [
    [`the option \`${name}\``, `[${name}]`],
    [`body.${name}:`, `[${name}]:`],
  ]);
}

/** Turn a phrase into a pattern in which each {} takes one word. A message may be given either first letter. */
function phrasePattern(phrase) {
  const escape = (text) => text.replace(/[.*+?^${}()|[\]\\]/g, "\\$&");
  const pattern = phrase.split("{}").map(escape).join(`(${COMMAND_WORD.source})`);
  return pattern.replace(/^[a-z]/i, (letter) => `\\b[${letter.toLowerCase()}${letter.toUpperCase()}]`);
}

/** Build a phrase's wording, with the words that it matched, and with the first letter in the case that it had. */
function buildWording(wording, match) {
  const withWords = (text) => text.replace(/\{(\d)\}/g, (_, number) => match[number].replace(/^'(.*)'$/, "$1"));
  const inCase = (letter) => (/^[A-Z]/.test(match[0]) ? letter.toUpperCase() : letter.toLowerCase());
  const text = /^[a-z]/i.test(match[0]) ? wording.replace(/^[a-z]/i, inCase) : wording;
  return text.split(/(\[\w+\]|\*[^*]+\*|`[^`]+`|<[^>]+>)/).map((part, index) => {
    if (index % 2 === 0) return withWords(part);
    const inner = withWords(part.slice(1, -1));
    if (part.startsWith("[")) return optionLink(inner);
    if (part.startsWith("<")) return placeLink(...inner.split(" "));
    return h(part.startsWith("*") ? "strong" : "code", inner);
  });
}

/** Build a link to a run, or to one of its steps. */
function placeLink(runId, step) {
  return step ? runLink(runId, { step }, `step ${step}`) : runLink(runId);
}

/** Name a field of the Options form, as a link that opens it if the page has that field. */
function optionLink(name) {
  const text = `Options › ${JOB_OPTION_FIELDS.find((field) => field.name === name).label}`;
  if (!latestJobOptions?.offers(name)) return h("strong", text);
  function open(event) {
    event.preventDefault();
    latestJobOptions.show(name);
  }
  return h("a.option-link", { href: location.hash, "data-id": `option ${name}`, onclick: open }, text);
}
