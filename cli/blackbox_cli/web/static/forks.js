// The tree of forks, and two runs side by side.

function forksTab({ run, findings }) {
  const node = (one) => h(`li.${one.id === run.id ? "here" : ""}`, { style: { "--depth": Math.min(one.depth, 8) } },
    outcome(one), runLink(one.id, { tab: one.parent ? "compare" : null }), h("span.dim", one.depth ? `at step ${one.forked_at}` : "original"), h("span.result.grow", one.error ?? one.output), ago(one.started_at));
  const alone = empty("No forks yet", !offline && h("p", "Choose a step, and press Edit and fork."));
  return h(".page.narrow", findings.forks.length > 1 ? h("ul.tree.card", findings.forks.map(node)) : alone);
}

async function compareTab(view, other) {
  const { run, findings: { savings, change } } = view, name = encodeURIComponent(other);
  const [before, pairs] = await Promise.all([get(`runs/${name}/outline`), get(`runs/${name}/compare/${run.id}`)]);
  const forked = before.id === run.parent, labels = forked ? ["parent", "fork"] : [before.id.slice(0, 6), run.id.slice(0, 6)];
  const side = (trace, number) => (number ? runLink(trace.id, { step: number }, stepCard(trace.steps[number - 1])) : h(".absent", "no such step"));
  const pair = (one) => {
    const outputs = one.differences.filter(([where]) => !where.startsWith("input.messages"));
    return h(`.pair.${one.state}`, side(before, one.left), side(run, one.right), one === pairs.steps[first] && h(".between", contrast(outputs.length ? outputs : one.differences, labels)));
  };
  const first = pairs.steps.findIndex((one) => one.state !== "same"), rows = h(".pairs");
  let from = Math.max(0, first - 3), to = from + WINDOW;
  const draw = () => fill(rows,
    from > 0 && button("more", `Show ${count(from, "equal step")} before`, () => ((from = Math.max(0, from - WINDOW)), draw())),
    pairs.steps.slice(from, to).map(pair),
    to < pairs.steps.length && button("more", "Show later steps", () => ((to += WINDOW), draw())));
  const figure = (number, text) => h("div", h("strong", number), h("span.dim", text));
  // The proof belongs to the parent, so that is where it is watched.
  const prove = async () => {
    await post(`runs/${before.id}/prove`, { ...view.options.read(true), step: change.step, change: { kind: change.kind, value: new Typed(change.text, "The change") } });
    location.hash = address(`runs/${before.id}`, { tab: "findings" });
  };
  const provable = !offline && forked && change && !run.trial && !before.passed;
  const estimate = provable && (await get(`runs/${before.id}/drafts/${change.step}`)).estimate;
  return h(".page.compare",
    forked && h(".savings.card",
      figure(savings.steps_reused, "steps reused"), figure(savings.steps_executed, "executed"), figure(savings.tokens_saved.toLocaleString("en"), "tokens saved"),
      figure(dollars(savings.cost_saved), "saved"), figure(duration(savings.seconds_saved), "saved"), h("span.grow"),
      provable && button("primary", ["Prove this change", h("small", estimated(estimate))], prove, { title: "One fork may be luck. This tests the change against a control" })),
    h(".pair.titles", [before, run].map((trace, index) => h("h2", sentence(labels[index]), " ", runLink(trace.id)))),
    h(".pair", ending(before), ending(run)), draw());
}
