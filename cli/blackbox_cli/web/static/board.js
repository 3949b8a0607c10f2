// Shows the Evidence page: the board of claims, decisions and edits, now or at a point in its history.

/** Show the board with a slider through its history, and keep it up to date. */
async function showBoardPage(page) {
  const edits = {
    heading: "Unreported edits",
    kind: "edit",
    itemsOf: (board) => board.edits ?? [],
    idOf: (edit) => edit.file,
    draftOf: reasonDraftName,
    buildContent: unreportedEditContent,
  };
  // A claim that goes stale stays where it is, so the stale ones cannot have a section of their own.
  const claims = {
    heading: "Claims",
    kind: "claim",
    itemsOf: staleClaimsFirst,
    idOf: (claim) => claim.id,
    buildContent: claimContent,
  };
  const list = new CardList(page, {
    title: "Evidence",
    sections: [decisionSection(), edits, claims],
    load: () => getJson("board", { at: page.query.at }),
    momentOf: (board) => board.at,
    summarize: summarizeBoard,
    buildIntro: (board) => historySlider(list, board),
    buildEmpty: noClaims,
  });
  await list.show(2000);
}

/** Return a board's claims, the stale ones first and otherwise the newest. */
function staleClaimsFirst({ claims }) {
  return claims.toReversed().sort((one, other) => (other.status === "stale") - (one.status === "stale"));
}

/** Count what there is of each kind. */
function summarizeBoard({ decisions, edits, claims }) {
  const staleCount = claims.filter((claim) => claim.status === "stale").length;
  return joinFacts(
    decisions.length > 0 && `${formatNumber(decisions.length)} waiting`,
    edits?.length > 0 && formatCount(edits.length, "edit"),
    formatCount(claims.length, "claim"),
    staleCount > 0 && `${formatNumber(staleCount)} stale`,
  );
}

/** Build the slider through the board's history. Its last position, one past the last entry, is the present. */
function historySlider(list, board) {
  const entries = board.history;
  const { at } = list.page.query;
  const position = at ? entries.findLastIndex(({ entry }) => entry <= Number(at)) : entries.length;

  function slide(event) {
    list.page.updateQuery({ at: entries[event.currentTarget.value]?.entry });
    list.refresh();
  }

  const attributes = { type: "range", min: 0, max: entries.length, value: Math.max(position, 0), oninput: slide };
  const slider = h("input", { ...attributes, "aria-label": "History", disabled: entries.length === 0 });
  // Once it has been moved, a slider no longer follows its attribute, and the present moves on with each entry.
  const onScreen = list.node.querySelector(".history input");
  if (onScreen && !at) Object.assign(onScreen, { max: entries.length, value: entries.length });
  return h(".history", slider, h("p.dim.moment", historyCaption(board, position)));
}

/** Describe the entry of the history at the slider's position. */
function historyCaption({ history, history_left_out: leftOut }, position) {
  if (position === history.length) return "Now. Slide back to see how it stood.";
  const entry = history[position];
  const what = entry && [timeAgo(entry.time * 1000), ` · ${entry.who} · ${entry.kind}: `, prose(entry.text)];
  const isOldest = position <= 0 && leftOut > 0;
  return [what, isOldest && prose(` The ${formatNumber(leftOut)} entries before are in \`blackbox claim log\`.`)];
}

/** Say how to make a first claim. */
function noClaims() {
  return emptyState(
    "No claims yet",
    h("p", "Record an experiment, then: ", h("code", 'blackbox claim add "TEXT" --run last --cite FILE#FIELD')),
    h("p", "Or try ", h("code", "blackbox demo evidence")),
  );
}

/** Name the draft of the reason that is typed for an edit. */
function reasonDraftName(edit) {
  return `edit.${edit.file}.why`;
}

/** Build what the card that asks why a file was edited holds. A report is for the version that the card shows. */
function unreportedEditContent(card) {
  const edit = card.item;
  const why = readDraft(reasonDraftName(edit)).trim();
  const buildBody = () => ({ files: [edit.file], versions: [edit.version], why });
  const whyInput = h("input", {
    placeholder: "Why it was made",
    "aria-label": `Why ${edit.file} was edited`,
    readonly: card.isSettled,
    oninput: () => card.list.draw(),
    onkeydown: onEnter((event) => why && !event.repeat && card.act("edits/report", buildBody)),
  });
  const reach = joinFacts(
    edit.runs.length > 0 && formatCount(edit.runs.length, "run"),
    edit.claims.length > 0 && formatCount(edit.claims.length, "claim"),
  );
  const ending = card.hasActed ? "Reported by you." : "It was reported elsewhere, or undone.";
  const warning = edit.version !== card.firstItem.version && "It has changed again since this card appeared.";
  const report = card.button("Report", "edits/report", buildBody, { isOff: !why });
  return [
    h("h3", h("code", edit.file), " ", badge(edit.change, "warn")),
    definitionList([
      ["Changed", edit.functions.join(", ")],
      ["Reaches", reach],
    ]),
    withDraft(reasonDraftName(edit), whyInput),
    card.isSettled ? card.foot(null, ending) : card.foot(report, warning),
  ];
}
