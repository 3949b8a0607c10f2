// Shows lines of the user's source, and links them to the user's editor.
//
// What is known of the project comes from the server alone, so an exported page has no local path and no such link.

// Each `address` takes the absolute path, with forward slashes, and the line.
const CODE_EDITORS = {
  vscode: { name: "VS Code", address: pathAddress("vscode") },
  cursor: { name: "Cursor", address: pathAddress("cursor") },
  windsurf: { name: "Windsurf", address: pathAddress("windsurf") },
  vscodium: { name: "VSCodium", address: pathAddress("vscodium") },
  zed: { name: "Zed", address: pathAddress("zed") },
  pycharm: { name: "PyCharm", address: queryAddress("pycharm") },
  idea: { name: "IntelliJ IDEA", address: queryAddress("idea") },
};
const NO_PROJECT = { root: null, edited: {}, lines: {}, excerpts: {}, redacted: [], quotes: {} };

/** By a run's view, the latest answer about its project. */
const projectsByView = new WeakMap();
/** The editor that was chosen since the page loaded, which counts even if the browser refuses to save it. */
let editorChosenHere = null;

/** Make the function that writes an address such as vscode://file/home/me/agent.py:18. */
function pathAddress(scheme) {
  return (path, line) => {
    const escaped = path.split("/").map(encodeURIComponent).join("/");
    // The colon of a Windows drive has to stay as it is.
    return `${scheme}://file${escaped.replace(/^([a-z])%3A/i, "/$1:")}:${line}`;
  };
}

/** Make the function that writes an address such as pycharm://open?file=%2Fhome%2Fme%2Fagent.py&line=18. */
function queryAddress(scheme) {
  return (path, line) => `${scheme}://open?file=${encodeURIComponent(path)}&line=${line}`;
}

/** Return the key of the user's editor. */
function chosenEditor() {
  const choice = editorChosenHere ?? loadSetting("editor");
  return Object.hasOwn(CODE_EDITORS, choice) ? choice : "vscode";
}

/** Return what is known so far about a run's project, and ask the server if that has not been done yet. */
function projectOf(view) {
  if (!projectsByView.has(view)) loadProject(view);
  return projectsByView.get(view);
}

/** Ask the server about a run's project, and say whether the answer differs from the one before. */
async function loadProject(view) {
  const before = projectsByView.get(view) ?? NO_PROJECT;
  projectsByView.set(view, before);
  if (OFFLINE) return false;
  // A lost connection is shown elsewhere, and the page goes on with what it knows.
  const project = await getJson(`runs/${view.id}/project`).catch(() => before);
  projectsByView.set(view, project);
  pointEditorLinks(view);
  return JSON.stringify(project) !== JSON.stringify(before);
}

/** Return the address that opens the editor where a recorded line is today, or null if its file is not here. */
function editorAddress(view, { file, line }) {
  const { root, lines } = projectOf(view);
  const today = lines[`${file}:${line}`];
  if (root === null || today?.state === "gone") return null;
  const path = `${root.replace(/\/$/, "")}/${file}`.toWellFormed();
  return CODE_EDITORS[chosenEditor()].address(path, today?.line ?? line);
}

/** Bring the editor links on a run's page, and the menus beside them, up to date. */
function pointEditorLinks(view) {
  for (const link of view.node.querySelectorAll("a.site")) {
    const address = editorAddress(view, link.dataset);
    if (address) {
      link.href = address;
    } else {
      link.removeAttribute("href");
    }
  }
  for (const menu of view.node.querySelectorAll("select.editor-choice")) menu.value = chosenEditor();
}

/** Show a {file, line, text} as file:line, linked to the user's editor if the file is on this machine. */
function siteLink(view, site, label) {
  if (!site) return null;
  const { file, line, text } = site;
  const attributes = { href: editorAddress(view, site), title: text || null, "data-file": file, "data-line": line };
  return h("a.site", attributes, label ?? h("code", `${file}:${line}`));
}

/** Build the menu that chooses the editor for every such link, and remembers the choice. */
function editorMenu(view) {
  function choose(event) {
    editorChosenHere = event.currentTarget.value;
    saveSetting("editor", editorChosenHere);
    pointEditorLinks(view);
  }
  const options = Object.entries(CODE_EDITORS).map(([value, { name }]) =>
    h("option", { value, selected: value === chosenEditor() }, name),
  );
  return h("select.editor-choice", { "aria-label": "Editor", onchange: choose }, options);
}

/** Show a site among the recorded lines around it. Its own line is marked, as `faulty` or only as `cited`. */
function sourceExcerpt(view, site, mark) {
  const name = `${site.file}:${site.line}`;
  const { excerpts, redacted, lines } = projectOf(view);
  const opener = editorAddress(view, site) && [siteLink(view, site, "Open in editor"), editorMenu(view)];
  let rows = excerpts[name] ?? [];
  if (rows.length === 0 && site.text) rows = [[site.line, site.text]];
  const hasGaps = rows.length > 1 && redacted.includes(site.file);
  return h(
    "figure.listing",
    h("figcaption", h("code.grow", name), opener && h(".actions", opener)),
    withoutCommonIndent(rows).map(([number, text]) => listingLine(number === site.line ? mark : "", [number], text)),
    hasGaps && h("p.listing-note", "Secrets, and words that the run did not use, were not kept."),
    lines[name] && h("p.listing-note", describeLineToday(site, lines[name])),
  );
}

/** Return [number, text] rows without the indentation that they all have, for which a phone has no room. */
function withoutCommonIndent(rows) {
  const indents = rows.filter(([, text]) => text).map(([, text]) => text.length - text.trimStart().length);
  const common = Math.min(...indents);
  return rows.map(([number, text]) => [number, text.slice(common)]);
}

/** Build one line of a listing, with what stands in its margin. */
function listingLine(kind, margins, text) {
  const code = kind === "faulty" || kind === "cited" ? h("mark", text) : text;
  return h(
    `.listing-line.${kind}`,
    margins.map((margin) => h("span", margin)),
    h("code", code),
  );
}

/** Write what has become of a recorded line in a file that has been edited since. */
function describeLineToday({ file }, { state, line }) {
  const descriptions = {
    kept: `Today's ${file} differs, but this line is the same.`,
    moved: `Today's ${file} differs: this line has moved to line ${line}.`,
    edited: `In today's ${file}, this line has been changed or removed.`,
    unknown: `Today's ${file} differs, so the line may have moved.`,
    gone: `${file} is no longer in the project.`,
  };
  return `Shown as it was recorded. ${descriptions[state]}`;
}
