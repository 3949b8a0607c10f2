// One step in full, beside the transcript.

function detailPane(view, { choose, follow }) {
  const node = h("aside.detail", { "aria-label": "The chosen step" });
  let shown, editing;

  function section({ side, title, text }, followed) {
    const lines = side === "file" && text.split("\n").map((line) => h(`span.${{ "+": "added", "-": "removed", "@": "dim" }[line[0]] ?? ""}`, `${line}\n`));
    return h(`details.section.${side}`, { open: side !== "params" }, h("summary", title), h("pre", lines || marked(text, followed)));
  }

  async function show(number, followed, whole = false) {
    const step = view.run.steps[number - 1], state = [number, followed, whole, step.status, view.run.opening].join();
    if (shown === state || editing === number) return;
    [shown, editing] = [state, null];
    if (view.run.opening) return fill(node, h("p.dim", "Loading…"));
    const detail = await get(`runs/${view.id}/details/${number}`, { whole: whole || null });
    if (shown !== state) return;
    const users = view.run.steps.filter((other) => other.uses.includes(number)).slice(0, 20);
    const jump = (to) => button("link", `${to} ${view.run.steps[to - 1].name}`, () => choose(to));
    const value = h("input.grow", { placeholder: "Follow a value: select or type it", "aria-label": "Value to follow", "data-key": "/", onkeydown: (event) => event.key === "Enter" && follow(value.value.trim()) });
    const content = h(".content", { onmouseup: () => (value.value = getSelection().toString().trim() || value.value) },
      detail.earlier > 0 && h("p.dim", `After ${count(detail.earlier, "earlier message")}.`), detail.sections.map((one) => section(one, followed)));

    async function edit() {
      const form = await editor(view, step, () => ((shown = editing = null), show(number, followed)));
      editing = number;
      fill(content, form);
      node.classList.add("open", "editing");
      form.querySelector("textarea").focus();
    }
    async function raw() {
      const text = await (await request("GET", `runs/${view.id}/steps/${number}`, { indent: true })).text();
      fill(content, button("link", "Back to the readable view", () => ((shown = null), show(number, followed))), h("pre", text.length > 5e5 ? `${text.slice(0, 5e5)}…` : text));
    }
    const tokens = step.tokens && `${detail.input_tokens.toLocaleString("en")} → ${detail.output_tokens.toLocaleString("en")} tokens`;
    const effect = detail.effect_basis && `${step.effect}${detail.effect_basis === "guessed" ? " (guessed)" : ""}`;
    node.classList.remove("editing");
    fill(node,
      h("header",
        h(".grow", h("h2", h("span.dim", `Step ${number} `), step.name), h("p.dim", facts(step.kind, effect, step.source, duration(step.seconds), tokens, step.kind === "model" && dollars(step.cost), detail.attempts > 1 && `${detail.attempts} attempts`))),
        !offline && [button("", "Edit and fork", edit, { "data-key": "e" }), button("quiet", "JSON", raw)],
        button("quiet.close", "✕", () => node.classList.remove("open"), { "aria-label": "Close" })),
      h(".sources",
        definitions([
          ["Uses", detail.uses.length > 0 && detail.uses.map((use) => h(".chips", jump(use.step), use.values.map((text) => button("chip", text, () => follow(text), { title: "Follow this value" }))))],
          ["Used by", users.length > 0 && h(".chips", users.map((other) => jump(other.number)))],
        ]),
        h(".toolbar", value, button("", "Follow", () => follow(value.value.trim())))),
      content);
    if (!offline && (detail.earlier || detail.sections.some((one) => one.cut))) content.append(button("more", "Show all of it", () => show(number, followed, true)));
  }
  return { node, show };
}
