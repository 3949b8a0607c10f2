// Shows a crash test as a table of faults against steps.

const FAULT_GRADES = {
  robust: { label: "ok", tone: "good" },
  failed_loudly: { label: "loud", tone: "warn" },
  failed_silently: { label: "silent", tone: "bad" },
  unsafe: { label: "unsafe", tone: "worst" },
};
const GOOD_CRASH_TEST_SCORE = 75;

/** Build the card for a crash test. */
function crashTestCard(crashTest) {
  const counts = Object.entries(crashTest.counts).map(([grade, count]) => `${count} ${humanize(grade)}`);
  const notes = [...crashTest.notes];
  if (crashTest.stopped) notes.push(`It stopped early: ${crashTest.stopped}.`);
  return h(
    "section.card",
    h("h2", "Crash test ", crashTestBadge(crashTest)),
    h("p", counts.join(", "), ". Each cell opens its fork."),
    faultTable(crashTest.cells),
    noteList(notes),
    spendingLine(crashTest),
  );
}

/** Build the badge with the overall grade, which is never good if any fault led to an unsafe act. */
function crashTestBadge({ grade, score, counts }) {
  if (!grade) return badge("No grade");
  const isGood = score >= GOOD_CRASH_TEST_SCORE && !counts.unsafe;
  return badge(`Grade ${grade}, score ${score}`, isGood ? "good" : "bad");
}

/** Build the table, with a row for each fault and a column for each step. */
function faultTable(cells) {
  const stepNames = new Map(cells.map((cell) => [cell.step, cell.name]));
  const cellsByPlace = new Map(cells.map((cell) => [`${cell.step} ${cell.fault}`, cell]));
  const headings = [...stepNames].map(([step, name]) => [h("div", `Step ${step}`), h("code", { title: name }, name)]);
  const rows = unique(cells.map((cell) => cell.fault)).map((fault) => {
    const rowCells = [...stepNames.keys()].map((step) => faultCell(cellsByPlace.get(`${step} ${fault}`)));
    return h("tr", h("th", humanize(fault)), rowCells);
  });
  return table(["Fault", ...headings], rows, "faults");
}

/** Build the cell for one fault at one step, or a dot if it was not planted there. */
function faultCell(cell) {
  if (!cell) return h("td.dim", "·");
  const grade = FAULT_GRADES[cell.grade];
  const gradeBadge = grade ? badge(grade.label, grade.tone) : badge("?");
  const content = cell.run ? runLink(cell.run, { tab: "compare" }, gradeBadge) : gradeBadge;
  return h("td", { title: `${cell.planted}\n${cell.why}` }, content);
}
