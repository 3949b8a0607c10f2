// Changing a step in place, to fork from it or to prove the change.

const WAYS = {
  result: ["Result", "What it returns instead, as JSON.", (text) => ({ kind: "output", value: { result: new Typed(text, "The result") } })],
  reply: ["Reply", "What the model says and calls instead.", (text) => ({ kind: "output", value: new Typed(text, "The reply") })],
  args: ["Arguments", "It is called with these instead.", (text) => ({ kind: "args", value: new Typed(text, "The arguments") })],
  messages: ["Messages", "The model is sent these instead.", (text) => ({ kind: "messages", value: new Typed(text, "The messages") })],
  model: ["Model", "This model is asked instead.", (text) => ({ kind: "model", value: text.trim() })],
  error: ["Error", "It fails with this error.", (text) => ({ kind: "output", value: { error: text } })],
  rerun: ["Run again", "The same call is made again, for real.", () => ({ kind: "rerun" })],
};

async function editor(view, step, close) {
  // What has been typed is kept until it is discarded, however the editor is left.
  const { drafts, estimate } = ((view.drafts ??= {})[step.number] ??= await get(`runs/${view.id}/drafts/${step.number}`));
  const area = h("textarea", { spellcheck: "false", "aria-label": "The change" }), ways = h(".ways"), hint = h("p.dim"), problem = h("p.error", { role: "alert" });
  let way;

  function use(name) {
    way = name;
    Object.assign(area, { value: drafts[way], hidden: way === "rerun", rows: Math.min(Math.max(drafts[way].split("\n").length + 1, 4), 16) });
    fill(hint, WAYS[way][1]);
    for (const one of ways.children) one.setAttribute("aria-pressed", one.value === way);
  }
  async function start(kind) {
    try {
      fill(problem);
      await startJob(view, kind, { step: step.number, change: WAYS[way][2](area.value) });
    } catch (error) {
      fill(problem, error.message);
    }
  }
  fill(ways, Object.keys(drafts).map((name) => button("", WAYS[name][0], () => use(name), { value: name })));
  use(Object.keys(drafts)[0]);
  area.addEventListener("input", () => (drafts[way] = area.value));
  area.addEventListener("keydown", (event) => event.key === "Enter" && (event.metaKey || event.ctrlKey) && start("fork"));
  return h(".editor", ways, hint, area, problem,
    h(".actions",
      button("primary", "Fork from here", () => start("fork"), { title: "Ctrl+Enter" }),
      !view.run.passed && button("", ["Prove", h("small", estimated(estimate))], () => start("prove"), { title: "Test this change against a control" }),
      button("quiet", "Discard", () => (delete view.drafts[step.number], close()))),
    estimate.likely_held.length > 0 && h("p.note", `A new call of ${estimate.likely_held.join(", ")} is held, not executed. Stubs are under Options.`));
}
