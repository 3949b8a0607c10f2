// Building elements. Strings only ever become text nodes, so recorded content is never markup.

const SVG_TAGS = new Set(["svg", "path", "line", "circle", "rect", "text", "title", "g"]);

function h(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const node = SVG_TAGS.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag || "div");
  node.classList.add(...classes.filter(Boolean));
  const options = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(options)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name === "style") for (const [key, item] of Object.entries(value)) node.style.setProperty(key, item);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  return fill(node, children);
}

function fill(node, ...children) {
  const kept = children.flat(Infinity).filter((child) => child !== false && child != null && child !== "");
  node.replaceChildren(...kept.map((child) => (child instanceof Node ? child : visible(String(child)))));
  return node;
}

// Controls and direction overrides are spelt out, so that text cannot pose as other text.
const visible = (text) =>
  text.replace(/[\0-\b\v\f\x0e-\x1f\x7f\u202a-\u202e\u2066-\u2069]/g, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);

function marked(text, value) {
  if (!value) return text;
  const edge = (character, side) => (/\w/.test(character) ? side : "");
  const literal = value.replace(/[.*+?^${}()|[\]\\]/g, "\\$&");
  const pattern = `${edge(value[0], "(?<![\\w.])")}(${literal})${edge(value.at(-1), "(?!\\w|\\.\\d*[1-9])")}`;
  return text.split(new RegExp(pattern)).map((part, index) => (index % 2 ? h("mark", part) : part));
}

const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const words = (name) => name.replaceAll("_", " ");
const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);
const signed = (number) => `${number < 0 ? "−" : "+"}${Math.abs(number).toFixed(2)}`;
const facts = (...parts) => parts.filter(Boolean).join(" · ");

function dollars(amount) {
  if (amount == null) return "$?";
  return amount === 0 ? "$0" : amount >= 1 ? `$${amount.toFixed(2)}` : amount >= 1e-4 ? `$${amount.toFixed(4)}` : "<$0.0001";
}

function duration(seconds) {
  if (seconds == null) return "";
  if (seconds < 1) return seconds < 0.001 ? "<1 ms" : `${Math.round(seconds * 1000)} ms`;
  return seconds < 120 ? `${seconds.toFixed(1)} s` : `${Math.floor(seconds / 60)} min ${Math.floor(seconds % 60)} s`;
}

function ago(moment) {
  const date = new Date(moment), passed = (Date.now() - date) / 1000;
  const unit = [[60, "", 1], [3600, "min", 60], [86400, "h", 3600], [14 * 86400, "d", 86400]].find(([limit]) => passed < limit);
  const text = !unit || offline ? date.toLocaleDateString() : unit[1] ? `${Math.floor(passed / unit[2])} ${unit[1]} ago` : "just now";
  return h("time", { title: date.toLocaleString() }, text);
}

const badge = (text, tone = "") => h(`span.badge.${tone}`, text);

function outcome(run) {
  if (run.status === "done") return run.passed == null ? badge("done") : run.passed ? badge("passed", "good") : badge("failed", "bad");
  return badge(run.status, { running: "busy", held: "warn", stopped: "warn" }[run.status] ?? "bad");
}

function address(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return `#/${path}${given.length ? `?${new URLSearchParams(given)}` : ""}`;
}

// An exported page holds only some runs. The others are named, but lead nowhere.
function runLink(id, query, ...text) {
  const there = !offline || `runs/${id}/outline` in DATA.answers;
  return h(there ? "a" : "span", { href: there && address(`runs/${encodeURIComponent(id)}`, query) }, text.length ? text : h("code", id));
}

const button = (spec, text, onclick, options = {}) => h(`button.${spec}`, { type: "button", onclick, ...options }, text);
const field = (label, control) => h("label.field", h("span", label), control);
const notes = (texts) => texts.map((text) => h("p.note", text));
const empty = (title, ...rest) => h(".empty", h("h2", title), rest);
const table = (headings, rows, spec = "") => h(".scroll", h(`table.${spec}`, h("thead", h("tr", headings.map((text) => h("th", text)))), h("tbody", rows)));
const definitions = (rows) => h("dl", rows.filter((row) => row && row[1]).map(([name, value]) => [h("dt", name), h("dd", value)]));

function contrast(differences, labels) {
  return differences.map(([name, ...sides]) =>
    h(".contrast", h("code.dim", name), sides.map((side, index) => h(`.side.${index ? "added" : "removed"}`, h("span", labels[index]), h("code", side)))));
}

function toast(text, tone = "bad") {
  const node = h(`.toast.${tone}`, { role: tone === "bad" ? "alert" : "status" }, h("span", text), button("quiet", "✕", () => node.remove(), { "aria-label": "Dismiss" }));
  document.querySelector(".toasts").append(node);
  if (tone !== "bad") setTimeout(() => node.remove(), 6000);
}
