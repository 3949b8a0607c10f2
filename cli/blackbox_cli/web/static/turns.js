// Shows the other turns of a run's session, above and below its own conversation.

/** Build the turns before this one, and this one's heading. */
function earlierTurns(run, { place, count, before }) {
  if (count === 1) return null;
  const firstPlace = place - before.length;
  return h(
    ".turns",
    { "data-id": "earlier turns" },
    firstPlace > 1 && allTurnsLink(run, count),
    before.map((turn, index) => otherTurn(turn, firstPlace + index)),
    h(".turn-title.here", h("strong", `Turn ${place} of ${count}`), "this run"),
  );
}

/** Build the turns after this one. */
function laterTurns(run, { place, count, after }) {
  if (after.length === 0) return null;
  return h(
    ".turns",
    { "data-id": "later turns" },
    after.map((turn, index) => otherTurn(turn, place + 1 + index)),
    place + after.length < count && allTurnsLink(run, count),
  );
}

/** Build another turn's question and answer, under a link to its steps. */
function otherTurn(turn, place) {
  const link = runLink(turn.id, {}, "Open its steps");
  return h(
    ".turn",
    h(".turn-title", h("strong", `Turn ${place}`), outcomeBadge(turn), link),
    messageCard("user", contentView(turn.question)),
    (turn.answer || turn.error) &&
      messageCard("assistant", contentView(turn.answer), turn.error && h("p.error", turn.error)),
  );
}

/** Link to the list of a session's runs. */
function allTurnsLink(run, count) {
  return h("a.edge", { href: addressOf("runs", { session: run.session }) }, `All ${formatCount(count, "turn")}`);
}
