// Shows the Evidence page: the board of claims, decisions and edits, now or at a point in its history.

const MAX_CARDS_PER_SECTION = 200;

/** Show the board with a slider through its history, and keep it up to date while it shows the present. */
async function showBoardPage(page) {
  const slider = h("input.grow", { type: "range", min: 0, "aria-label": "History" });
  const caption = h("p.dim.moment");
  const cards = h(".cards");
  let entries = [];
  let drawnState = null;
  let latestRequest = 0;

  async function refresh() {
    const requestNumber = ++latestRequest;
    const board = await getJson("board", { at: page.query.at });
    const state = JSON.stringify(board);
    if (requestNumber !== latestRequest || state === drawnState) return;
    drawnState = state;
    entries = board.history;
    // The slider's last position, one past the last entry, is the present.
    const isPresent = board.at == null;
    const position = isPresent ? entries.length : entries.findIndex(({ entry }) => entry === board.at);
    slider.max = entries.length;
    slider.value = position;
    slider.hidden = entries.length === 0;
    fill(caption, historyCaption(entries, position));
    fill(cards, boardSections(board, isPresent, refresh));
  }

  slider.addEventListener("input", () => {
    page.updateQuery({ at: entries[slider.value]?.entry });
    refresh();
  });
  await refresh();
  page.show("Evidence", h(".page.narrow", h(".toolbar", h("h1", "Evidence"), slider), caption, cards));
  poll(page, 2000, async () => {
    if (!page.query.at) await refresh();
  });
}

/** Describe the entry of the history at the slider's position. */
function historyCaption(entries, position) {
  if (entries.length === 0) return null;
  const entry = entries[position];
  if (!entry) return "Now. Slide back to see how it stood.";
  return [timeAgo(entry.time * 1000), ` · ${entry.who} · ${entry.kind}: ${entry.text}`];
}

/** Build the board's sections, in which only the present's claims and decisions can be acted on. */
function boardSections(board, isPresent, refresh) {
  const claimsWithStatus = (status) => board.claims.filter((claim) => claim.status === status).reverse();
  const buildClaim = (claim) => claimCard(claim, board.claims, isPresent, refresh);
  const buildDecision = (decision) =>
    isPresent ? decisionCard(decision, refresh) : h("section.card", decision.question);
  return [
    boardSection("Needs a recheck", claimsWithStatus("stale"), buildClaim),
    boardSection("Waiting for you", board.decisions, buildDecision),
    boardSection("Unreported edits", board.edits, (edit) => unreportedEditCard(edit, refresh)),
    boardSection("Claims that hold", claimsWithStatus("valid"), buildClaim),
    board.claims.length === 0 && noClaims(),
  ];
}

/** Build a heading with a card for each item, or nothing if there are no items. */
function boardSection(heading, items, buildCard) {
  if (!items?.length) return null;
  return [h("h2", heading), items.slice(0, MAX_CARDS_PER_SECTION).map(buildCard)];
}

/** Say how to make a first claim. */
function noClaims() {
  return emptyState(
    "No claims yet",
    h("p", "Record an experiment, then: ", h("code", 'blackbox claim add "TEXT" --run last --cite FILE#FIELD')),
    h("p", "Or try ", h("code", "blackbox demo evidence")),
  );
}

/** Build the card that asks why a file was edited. */
function unreportedEditCard(edit, refresh) {
  const whyInput = h("input.grow", { placeholder: "Why it was made", "aria-label": `Why ${edit.file} was edited` });

  async function report() {
    await post("edits/report", { files: [edit.file], why: whyInput.value });
    await refresh();
  }

  const reach = joinFacts(
    edit.runs.length > 0 && formatCount(edit.runs.length, "run"),
    edit.claims.length > 0 && formatCount(edit.claims.length, "claim"),
  );
  return h(
    "section.card.edit",
    h("h3", h("code", edit.file), " ", badge(edit.change, "warn")),
    definitionList([
      ["Changed", edit.functions.join(", ")],
      ["Reaches", reach],
    ]),
    h(".toolbar", whyInput, button("", "Report", report)),
  );
}
