// Builds the small elements that several pages share.
//
// A "tone" is a class that sets a colour: good, warn, bad, worst, busy or accent.

const RUN_STATUS_TONES = { running: "busy", held: "warn", stopped: "warn" };
const TOAST_MILLISECONDS = 6000;

/** Build a short coloured label. */
function badge(text, tone = "") {
  return h(`span.badge.${tone}`, text);
}

/** Build the badge that says how a run ended, or that it has not. */
function outcomeBadge(run) {
  if (run.status !== "done") return badge(run.status, RUN_STATUS_TONES[run.status] ?? "bad");
  if (run.passed == null) return badge("done");
  return run.passed ? badge("passed", "good") : badge("failed", "bad");
}

/** Build the badge of a run that lacks some of its steps, or nothing for a whole one. */
function incompleteBadge(run) {
  return Boolean(run.incomplete) && badge("incomplete", "warn");
}

/** Build a button whose `classes` are separated by dots. */
function button(classes, label, onclick, attributes = {}) {
  return h(`button.${classes}`, { type: "button", onclick, ...attributes }, label);
}

/** Build a <select> from an object that maps values to their text. */
function dropdown(label, choices) {
  const options = Object.entries(choices).map(([value, text]) => h("option", { value }, text));
  return h("select", { "aria-label": label }, options);
}

/** Build the cross that dismisses a message. */
function dismissButton(onclick) {
  return button("quiet", "✕", onclick, { "aria-label": "Dismiss" });
}

/** Build a button's label, followed by the estimate for its job if there is one. */
function labelWithEstimate(label, estimate) {
  return [label, estimate && h("small", formatEstimate(estimate))];
}

/** Build a link to a run that shows `label` or else the id, or plain text if an exported page lacks that run. */
function runLink(id, query, ...label) {
  const content = label.length > 0 ? label : h("code", id);
  if (!isAvailable(`runs/${id}/outline`)) return h("span", content);
  return h("a", { href: addressOf(`runs/${encodeURIComponent(id)}`, query) }, content);
}

/** Build a <time> that says how long ago a moment was or, in an exported page, gives its date. */
function timeAgo(moment) {
  const date = new Date(moment);
  return h("time", { title: date.toLocaleString() }, OFFLINE ? date.toLocaleDateString() : formatAge(date));
}

/** Build a paragraph for each note. */
function noteList(notes) {
  return notes.map((note) => h("p.note", prose(note)));
}

/** Build the message that stands where there is nothing to show. */
function emptyState(title, ...explanation) {
  return h(".empty", h("h2", title), explanation);
}

/** Build a table that scrolls sideways when it is too wide. */
function table(headings, rows, className) {
  const headingCells = headings.map((heading) => h("th", heading));
  return h(".scroll", { tabindex: 0 }, h(`table.${className}`, h("thead", h("tr", headingCells)), h("tbody", rows)));
}

/** Build a <dl> from [term, value] pairs, leaving out those with no value. */
function definitionList(pairs) {
  const entries = pairs.filter(([, value]) => value).map(([term, value]) => [h("dt", term), h("dd", value)]);
  return h("dl", entries);
}

/** Build a wrapping row with an element for each item, or nothing if there are no items. */
function chipRow(items, buildChip) {
  if (items.length === 0) return null;
  return h(
    ".chips",
    items.map((item) => buildChip(item)),
  );
}

/** Show each [field, before, after] difference as a removed line and an added line. */
function differenceList(differences, [beforeLabel, afterLabel]) {
  return differences.map(([field, before, after]) =>
    h(
      ".contrast",
      h("code.dim", field),
      h(".side.removed", h("span", beforeLabel), h("code", before)),
      h(".side.added", h("span", afterLabel), h("code", after)),
    ),
  );
}

/** Show a message in the corner, where an error or a warning stays until it is dismissed and the rest soon go. */
function showToast(text, tone = "bad") {
  const isError = tone === "bad";
  const dismiss = () => toast.remove();
  const message = h("div", typeof text === "string" ? prose(text) : text);
  const toast = h(`.toast.${tone}`, { role: isError ? "alert" : "status" }, message, dismissButton(dismiss));
  document.querySelector(".toasts").append(toast);
  if (!isError && tone !== "warn") setTimeout(dismiss, TOAST_MILLISECONDS);
}
