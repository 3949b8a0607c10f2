// Shows what was said or returned, as transcript.py describes it: Markdown, plain text, fields and images.
//
// Nothing is fetched for it. An image is shown only if the recording holds it, and one from elsewhere is a link.

const MARKDOWN_TAGS = new Set("p em strong s code blockquote ul ol li hr thead tbody tr th td".split(" "));
const DIFF_LINE_CLASSES = { "+": "added", "-": "removed", "@": "dim" };
const CLAMP_LINES = 12;
const CLAMP_CHARACTERS = 1200;

/** Say whether Markdown is shown formatted, as it is until the user turns that off. */
function showsMarkdown() {
  return loadSetting("markdown") !== "off";
}

/** Build a content, or nothing for none. */
function contentView(content) {
  if (!content) return null;
  const { fields, images = [] } = content;
  return h(
    ".recorded",
    fields ? fieldList(fields) : textView(content),
    images.map((address) => imageView(address)),
  );
}

/** Build a content that shows only its start, if it is long, until the user asks for the rest. */
function clampedContent(content) {
  return content && clamped(contentView(content), plainTextOf(content));
}

/** Wrap a node so that it shows only its first lines, if its text is long. */
function clamped(node, text) {
  const lineCount = text.trimEnd().split("\n").length;
  if (lineCount <= CLAMP_LINES && text.length <= CLAMP_CHARACTERS) return node;
  const size = lineCount > CLAMP_LINES ? formatCount(lineCount, "line") : formatCount(text.length, "character");
  const summary = h("summary", h("span.when-closed", `Show all ${size}`), h("span.when-open", "Show less"));
  return h(".clamp", node, h("details", summary));
}

/** Return a content as one text. */
function plainTextOf({ fields, text }) {
  return fields ? fields.map((field) => `${field.name}: ${field.text}`).join("\n") : text;
}

/** Build a text, and say how much of it is missing if it was cut. */
function textView({ text, markdown, cut }) {
  const isFormatted = markdown && showsMarkdown();
  const body = isFormatted ? h(".markdown", markdown.map(markdownNode)) : text && h("pre", text);
  return [body, cut > 0 && h("p.note.cut", `${formatCount(cut, "more character")} are not shown.`)];
}

/** Build an object's fields, each as its name and its text. */
function fieldList(fields) {
  return h(
    "dl.fields",
    fields.map((field) => [h("dt", field.name), h("dd", textView(field))]),
  );
}

/** Build one node of a tree of Markdown: a text, or [tag, attributes, ...children]. */
function markdownNode(node) {
  if (typeof node === "string") return node;
  const [tag, attributes, ...rest] = node;
  const children = rest.map(markdownNode);
  if (tag === "a") return outsideLink(attributes.href, children);
  if (tag === "img") return imageView(attributes.src, attributes.alt);
  if (tag === "pre") return h("pre", { "data-language": attributes.language || null }, children);
  if (tag === "table") return h(".scroll", { tabindex: 0 }, h("table", children));
  // A message's headings are not the page's.
  if (/^h\d$/.test(tag)) return h(`p.heading.${tag}`, children);
  return h(MARKDOWN_TAGS.has(tag) ? tag : "span", { value: attributes.value }, children);
}

/** Build a link that shows where it leads, since its label may say anything. Only one to the web can be followed. */
function outsideLink(address, label) {
  const labelled = h("span", label);
  const isWeb = /^https?:\/\//i.test(address);
  const link = isWeb && h("a", { href: address, target: "_blank", rel: "noopener noreferrer" }, address);
  if (labelled.textContent === address) return link || labelled;
  return [labelled, h("span.address", " (", link || address, ")")];
}

/** Build an image that a click enlarges or, for one that the recording does not hold, a link. */
function imageView(address, description = "") {
  const alt = description || "An image in the conversation";
  if (!/^data:image\/[\w.+-]+;base64,[A-Za-z0-9+/]+={0,2}$/.test(address)) {
    return h("span.absent-image", outsideLink(address, `${alt}, not loaded`));
  }
  const enlarge = (event) => event.currentTarget.classList.toggle("enlarged");
  return button("picture", h("img", { src: address, alt }), enlarge, { title: "Larger or smaller" });
}

/** Colour the lines of a unified diff. */
function diffLines(diff) {
  return diff.split("\n").map((line) => h(`span.${DIFF_LINE_CLASSES[line[0]] ?? ""}`, `${line}\n`));
}
