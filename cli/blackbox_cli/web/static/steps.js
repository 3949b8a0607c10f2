// The transcript, the links between its steps, and following one value through it.

const WINDOW = 120;

function stepCard(step, { cause = false, follow = "", first = false } = {}) {
  const tone = { changed: "accent", simulated: "warn", held: "warn" }[step.source];
  return h(`article.step.${step.kind === "model" ? "model" : "tool"}.${step.source === "recorded" ? "reused" : ""}.${cause ? "cause" : ""}`, { "data-step": step.number },
    h("header",
      h("span.index", step.number), h("strong", step.name),
      step.source !== "live" && badge(step.source === "recorded" ? "reused" : step.source, tone),
      ["write", "money"].includes(step.effect) && badge(step.effect, "warn"),
      cause && badge("proven cause", "bad"), first && badge("first appears here", "accent"),
      h("span.dim.grow", facts(step.agent && `by ${step.agent}`, step.source !== "recorded" && step.seconds > 0 && duration(step.seconds), step.tokens && count(step.tokens, "token")))),
    step.lines.map(([label, text]) => h(`.line.${["error", "note", "input", "result", "calls"].includes(label) ? label : ""}`, h("span", label), h("div", marked(text, follow)))));
}

function stepsTab(view) {
  const { page } = view, time = timeline(choose), detail = detailPane(view, { choose, follow });
  const arcs = h("svg.links", { "aria-hidden": "true" }), cards = h(".cards"), following = h(".following", { hidden: true });
  const list = h(".transcript", following, h(".flow", arcs, cards));
  let selected, from = 0, to = 0, drawn, holders = null, followed = "";
  const cardOf = (number) => cards.querySelector(`[data-step="${number}"]`);

  function drawCards() {
    const { run } = view, depth = (step) => (step.parent ? 1 + depth(run.steps[step.parent - 1]) : 0);
    const more = (text, change) => button("more", text, () => (change(), drawCards(), drawLinks()));
    fill(cards,
      from > 0 && more(`Show earlier steps (${from.toLocaleString("en")})`, () => (from = Math.max(0, from - WINDOW))),
      run.steps.slice(from, to).map((step) => {
        const card = stepCard(step, { cause: run.causes.includes(step.number), follow: followed, first: holders?.[0] === step.number });
        card.style.marginLeft = `${Math.min(depth(step), 5) * 18}px`;
        card.classList.toggle("faded", holders !== null && !holders.includes(step.number));
        card.addEventListener("click", () => choose(step.number, false));
        return card;
      }),
      to < run.steps.length ? more(`Show later steps (${(run.steps.length - to).toLocaleString("en")})`, () => (to += WINDOW)) : run.opening ? h("p.dim", "Loading the rest…") : ending(run, followed));
    cardOf(selected)?.setAttribute("aria-current", "step");
  }

  // To the chosen step from all that it rests on, and on to the steps that use it. Or along the followed value.
  function edges() {
    const { steps } = view.run;
    if (holders) return holders.slice(1, 200).map((number, index) => [steps[number - 1].uses.findLast((one) => holders.includes(one)) ?? holders[index], number, "near"]);
    const found = [], waiting = [selected];
    for (const number of waiting) {
      for (const source of found.length < 40 ? steps[number - 1]?.uses ?? [] : []) {
        found.push([source, number, number === selected ? "near" : "far"]);
        if (!waiting.includes(source)) waiting.push(source);
      }
    }
    return [...found.reverse(), ...steps.filter((step) => step.uses.includes(selected)).slice(0, 20).map((step) => [selected, step.number, "onward"])];
  }

  function drawLinks() {
    const y = (number) => (cardOf(number) ? cardOf(number).offsetTop + 18 : number <= from ? 0 : cards.offsetHeight);
    fill(arcs, edges().map(([source, user, kind]) => {
      const [top, bottom] = [y(source) + 3, y(user) - 3], x = 36 - Math.min(44, 14 + 9 * Math.log2(1 + Math.abs(user - source)));
      return h(`g.${kind}`, h("path", { d: `M36 ${top} C${x} ${top} ${x} ${bottom} 34 ${bottom} m-4 -3.5 l4 3.5 l-4 3.5` }), h("circle", { cx: 36, cy: top, r: 2 }));
    }));
  }

  function choose(number, scroll = true, quietly = false) {
    const { steps } = view.run;
    if (steps.length) {
      cardOf(selected)?.removeAttribute("aria-current");
      selected = Math.min(Math.max(number, 1), steps.length);
      if (!quietly) page.select({ step: selected });
    }
    if (selected <= from || selected > to || !to) {
      from = Math.max(0, (selected ?? 0) - WINDOW / 2);
      to = from + WINDOW;
      drawCards();
    }
    cardOf(selected)?.setAttribute("aria-current", "step");
    if (scroll) cardOf(selected)?.scrollIntoView({ block: "nearest" });
    if (!quietly) detail.node.classList.add("open");
    drawLinks();
    time.draw(view.run, selected);
    return selected && detail.show(selected, followed);
  }

  async function follow(value) {
    const details = value ? await get(`runs/${view.id}/details`, { holding: value.slice(0, 1000) }) : [];
    const holds = (step) => step.sections.some(({ side, text }) => side !== "params" && text.includes(value) && marked(text, value).length > 1);
    [followed, holders] = value ? [value, details.filter(holds).map((step) => step.number)] : ["", null];
    page.select({ follow: value });
    following.hidden = !value;
    const cut = offline && details.some((step) => step.sections.some((section) => section.cut)) && " Long texts are cut in this file, and were searched only in part.";
    fill(following, value && [h("span.grow", h("mark", value.slice(0, 80)), holders.length ? ` is in ${count(holders.length, "step")}, first in step ${holders[0]}.` : " is in no step.", cut), button("quiet", "Stop following", () => follow(""), { "data-key": "Escape" })]);
    drawCards();
    await choose(holders?.[0] ?? selected, true, !value);
  }

  async function update() {
    const first = !drawn;
    if (drawn?.stamp !== view.run.stamp || drawn?.opening !== view.run.opening) drawCards();
    drawn = view.run;
    const wanted = selected ?? (parseInt(page.query.step) || view.run.causes[0] || view.run.forked_at || 1);
    await choose(wanted, first && "step" in page.query, true);
    if (first && page.query.follow) await follow(page.query.follow);
  }

  new ResizeObserver(() => cards.isConnected && drawLinks()).observe(cards);
  return { update, move: (by) => choose(selected + by), node: h(".steps", time.node, h(".panes", list, detail.node)) };
}

function ending(run, follow) {
  const said = { running: "Still running…", crashed: "The process died before the run ended. Every step that finished is above." }[run.status];
  return h("article.ending",
    h("header", h("strong", "Outcome"), outcome(run)),
    !run.steps.length && run.status !== "running" && h("p.dim", "This run recorded no calls. To see why: blackbox doctor"),
    run.output != null && h("p.text", marked(run.output, follow)), run.traceback && h("pre.dim", run.traceback), run.error && h("pre.error", run.error), said && h("p.dim", said), notes(run.notes));
}
