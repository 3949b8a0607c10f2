// Shows a unified diff, and lets the user copy or save it.

const DIFF_HUNK_HEADING = /^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@/;
const DIFF_LINE_KINDS = { "+": "put-in", "-": "taken-out" };
const MAX_DIFF_LINES_SHOWN = 400;

/** Split a unified diff into files, each with its `name` and its `rows` of a sign, two line numbers and a text. */
function parseDiff(diff) {
  const files = [];
  let oldName = "";
  // The next line of each side, and how many the hunk still has. A removed line may look like a heading.
  let [oldLine, oldLeft, newLine, newLeft] = [0, 0, 0, 0];
  for (const line of diff.replace(/\n$/, "").split(/\r?\n/)) {
    const sign = line[0];
    if (sign === "\\") continue;
    if (oldLeft > 0 || newLeft > 0) {
      const numbers = [sign === "+" ? "" : oldLine++, sign === "-" ? "" : newLine++];
      if (sign !== "+") oldLeft--;
      if (sign !== "-") newLeft--;
      files.at(-1).rows.push({ sign, numbers, text: line.slice(1) });
    } else if (line.startsWith("--- ")) {
      oldName = line;
    } else if (line.startsWith("+++ ")) {
      const heading = line === "+++ /dev/null" ? oldName : line;
      files.push({ name: heading.slice("+++ b/".length).trimEnd(), rows: [] });
    } else if (DIFF_HUNK_HEADING.test(line) && files.length > 0) {
      const numbers = line.match(DIFF_HUNK_HEADING).slice(1);
      [oldLine, oldLeft, newLine, newLeft] = numbers.map((number) => Number(number ?? 1));
      const { rows } = files.at(-1);
      if (rows.length > 0) rows.push({ sign: "", numbers: ["⋮", "⋮"], text: "" });
    }
  }
  return files;
}

/** Show each file of a unified diff as a listing. */
function diffListing(diff) {
  return parseDiff(diff).map(({ name, rows }) => {
    const shown = rows.slice(0, MAX_DIFF_LINES_SHOWN);
    const leftOut = rows.length - shown.length;
    return h(
      "figure.listing.patch",
      h("figcaption", h("code.grow", name)),
      shown.map(({ sign, numbers, text }) => listingLine(DIFF_LINE_KINDS[sign] ?? "", [...numbers, sign], text)),
      leftOut > 0 && h("p.listing-note", `And ${formatCount(leftOut, "more line")}.`),
    );
  });
}

/** Put a patch on the clipboard, which a browser allows only on localhost, over HTTPS and in a file. */
async function copyPatch(patch) {
  try {
    await navigator.clipboard.writeText(patch);
    showToast("The patch is copied.", "good");
  } catch {
    showToast("The browser does not let this page copy. Save the patch instead.", "warn");
  }
}

/** Save a patch as a file. A byte that is not UTF-8 arrives as a lone surrogate, and is written as it was. */
function savePatch(patch, name) {
  const parts = patch.split(/([\udc80-\udcff])/u);
  const bytes = parts.map((part, index) => (index % 2 === 1 ? Uint8Array.of(part.charCodeAt(0) - 0xdc00) : part));
  h("a", { href: URL.createObjectURL(new Blob(bytes, { type: "text/x-diff" })), download: name }).click();
}
