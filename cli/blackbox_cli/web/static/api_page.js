// Shows the routes of the JSON API, as its OpenAPI schema describes them.

/** Show every route, with its description and its fields. */
async function showApiPage(page) {
  const schema = await getJson("openapi.json");
  const entries = [];
  for (const [path, operations] of Object.entries(schema.paths)) {
    for (const [method, operation] of Object.entries(operations)) {
      entries.push(operationEntry(schema, path, method, operation));
    }
  }
  // Its readers write requests, so the names of fields and commands are not reworded as the page's controls.
  const introduction = h("p", namesAsCode(`${schema.info.description} Its schema is at \`/api/openapi.json\`.`));
  // The page has no control, and the keys scroll only what holds the focus.
  const routes = h("section.card", { tabindex: 0, "aria-label": "Routes" }, entries);
  page.show("API", h(".page.narrow", h("h1", "The JSON API"), introduction, routes));
}

/** Build the entry for one method on one path. */
function operationEntry(schema, path, method, operation) {
  const fields = operationFields(schema, operation);
  return h(
    ".route",
    h("h2", badge(method.toUpperCase(), method === "get" ? "" : "accent"), " ", h("code", path)),
    h("p", namesAsCode(operation.description ?? "")),
    fields.length > 0 && h("p.dim", "Takes ", h("code", fields.join(", "))),
  );
}

/** List the names of an operation's query parameters, then those of its body's fields. */
function operationFields(schema, operation) {
  const queryParameters = (operation.parameters ?? []).filter((parameter) => parameter.in === "query");
  // Searching the text finds the reference to the body's schema however deeply it is nested.
  const bodyName = JSON.stringify(operation.requestBody ?? {}).match(/schemas\/(\w+)/)?.[1];
  const bodyFields = schema.components.schemas[bodyName]?.properties ?? {};
  return [...queryParameters.map((parameter) => parameter.name), ...Object.keys(bodyFields)];
}
