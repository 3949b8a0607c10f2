// Questions about the store, and the list of the API's routes.

const EXAMPLES = ["Why did last night's runs fail?", "Which tools give errors?", "What did today's runs cost?"];
let lastAnswer;

async function askPage(page) {
  const question = h("input.grow", { placeholder: "Ask about your runs", "aria-label": "Question", "data-key": "/", onkeydown: (event) => event.key === "Enter" && ask() });
  const result = h("div", { "aria-live": "polite" });

  function show(found) {
    const cited = (part) => {
      const row = found.citations.find((one) => `[${one.number}]` === part);
      return row?.run ? runLink(row.run, { step: row.step }, part) : part;
    };
    const citation = (row) => h("li", { value: row.number }, h(".text", row.text), row.run && runLink(row.run, { step: row.step }, row.step ? `Open step ${row.step}` : "Open the run"));
    fill(result, h("section.card", h("p.text.answer", found.answer.split(/(\[\d+\])/).map(cited)), h("ol.citations", found.citations.map(citation)), notes(found.notes), found.model && h("p.dim", `Answered by ${found.model}, which can be wrong.`)));
  }
  async function ask() {
    if (!question.value.trim()) return;
    page.select({ q: question.value });
    fill(result, h("p.dim", "Looking…"));
    show((lastAnswer = await post("ask", { question: question.value }).finally(() => fill(result))));
  }
  // A link only fills the question in: answering costs money.
  question.value = page.query.q ?? "";
  if (lastAnswer?.question === question.value) show(lastAnswer);
  page.show("Ask", h(".page.narrow", h("h1", "Ask the store"), h(".toolbar", question, button("primary", "Ask", ask)),
    h(".chips", EXAMPLES.map((text) => button("link", text, () => ((question.value = text), ask())))), result));
  question.focus();
}

async function apiPage(page) {
  const schema = await get("openapi.json");
  const fields = (route) => {
    const body = JSON.stringify(route.requestBody ?? {}).match(/schemas\/(\w+)/)?.[1];
    return [...(route.parameters ?? []).filter((one) => one.in === "query").map((one) => one.name), ...Object.keys(schema.components.schemas[body]?.properties ?? {})];
  };
  const routes = Object.entries(schema.paths).flatMap(([path, methods]) => Object.entries(methods).map(([method, route]) =>
    h(".route", h("h3", badge(method.toUpperCase(), method === "get" ? "" : "accent"), " ", h("code", path)), h("p", route.description), h("code.dim", fields(route).join(", ")))));
  page.show("API", h(".page.narrow", h("h1", "The JSON API"), h("p", schema.info.description, " Its schema is at ", h("code", "/api/openapi.json"), "."), h("section.card", routes)));
}
