// Claims with their chain of evidence, what waits for a person, and a slider through the history.

function claimCard(claim, all, act) {
  const state = claim.assumption ? badge("assumption", "warn") : badge(claim.status, claim.status === "valid" ? "good" : "bad");
  const named = (id) => h("div", h("code.dim", id), " ", all.find((one) => one.id === id)?.text ?? "(withdrawn)");
  const moved = (file, unit) => claim.changed.some((one) => one.file === file && (unit === undefined || `${one.function}()` === unit));
  const part = (text, ...which) => h(`code.${moved(...which) ? "error" : ""}`, text);
  const ground = claim.rests_on;
  return h("section.card.claim",
    h(".toolbar", state, h("h3.grow.text", claim.text), act && claim.run && claim.changed.some((one) => !one.claim) && button("", "Recheck", act(`claims/${claim.id}/recheck`), { title: "Run it again, and compare the value" })),
    claim.changed.slice(0, 8).map((one) => h("p.error", one.text)),
    claim.assumes.length > 0 && h("p.note", `It rests on ${count(claim.assumes.length, "assumption")}, with no evidence yet.`),
    definitions([
      ["Evidence", claim.run && [h("code", `${claim.cite} = ${JSON.stringify(claim.value)}`), " in run ", runLink(claim.run, { tab: claim.kind === "proof" ? "findings" : null })]],
      ["Builds on", claim.on.length > 0 && claim.on.map(named)],
      ["Code", ground && Object.keys(ground.code).length > 0 && Object.entries(ground.code).slice(0, 30).map(([file, units]) => h(".chips", h("strong", part(file, file)), units.slice(0, 30).map((unit) => part(unit, file, unit))))],
      ["Whole files", ground?.whole && `Any edit of these counts, since ${ground.whole}.`],
      ["Data", ground?.files.length > 0 && h(".chips", ground.files.slice(0, 30).map((file) => part(file, file)))],
      ["Packages", ground && Object.entries(ground.packages).map((pair) => pair.join(" ")).join(", ")],
    ]),
    h("p.dim", h("code", claim.id), ` · by ${claim.who} `, ago(claim.time * 1000)));
}

function editCard(edit, changed) {
  const why = h("input.grow", { placeholder: "Why it was made", "aria-label": `Why ${edit.file} was edited` });
  return h("section.card.edit", h("h3", h("code", edit.file), " ", badge(edit.change, "warn")),
    definitions([["Changed", edit.functions.join(", ")], ["Reaches", facts(edit.runs.length && count(edit.runs.length, "run"), edit.claims.length && count(edit.claims.length, "claim"))]]),
    h(".toolbar", why, button("", "Report", () => post("edits/report", { files: [edit.file], why: why.value }).then(changed))));
}

async function boardPage(page) {
  const slider = h("input.grow", { type: "range", min: 0, "aria-label": "History" }), moment = h("p.dim.moment"), body = h(".cards");
  let history = [], shown, asked = 0;
  const act = (path) => acting(path, load);
  async function load() {
    const ticket = ++asked, board = await get("board", { at: page.query.at }), live = board.at == null;
    if (ticket !== asked || shown === (shown = JSON.stringify(board))) return;
    history = board.history;
    const index = live ? history.length : history.findIndex((entry) => entry.entry === board.at), entry = history[index];
    Object.assign(slider, { max: history.length, value: index, hidden: !history.length });
    fill(moment, entry ? [ago(entry.time * 1000), ` · ${entry.who} · ${entry.kind}: ${entry.text}`] : history.length > 0 && "Now. Slide back to see how it stood.");
    const section = (title, items, card) => items?.length > 0 && [h("h2", title), items.slice(0, 200).map(card)];
    const claims = (wanted) => board.claims.filter((claim) => claim.status === wanted).reverse(), card = (claim) => claimCard(claim, board.claims, live && act);
    fill(body,
      section("Needs a recheck", claims("stale"), card),
      section("Waiting for you", board.decisions, (one) => (live ? decisionCard(one, load) : h("section.card", one.question))),
      section("Unreported edits", board.edits, (one) => editCard(one, load)),
      section("Claims that hold", claims("valid"), card),
      !board.claims.length && empty("No claims yet", h("p", "Record an experiment, then: ", h("code", 'blackbox claim add "TEXT" --run last --cite FILE#FIELD')), h("p", "Or try ", h("code", "blackbox demo evidence"))));
  }
  slider.addEventListener("input", () => (page.select({ at: history[slider.value]?.entry }), load()));
  await load();
  page.show("Evidence", h(".page.narrow", h(".toolbar", h("h1", "Evidence"), slider), moment, body));
  every(page, 2000, async () => page.query.at || load());
}
