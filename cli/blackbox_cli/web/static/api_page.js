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
  const introduction = h("p", schema.info.description, " Its schema is at ", h("code", "/api/openapi.json"), ".");
  page.show("API", h(".page.narrow", h("h1", "The JSON API"), introduction, h("section.card", entries)));
}

/** Build the entry for one method on one path. */
function operationEntry(schema, path, method, operation) {
  return h(
    ".route",
    h("h3", badge(method.toUpperCase(), method === "get" ? "" : "accent"), " ", h("code", path)),
    h("p", operation.description),
    h("code.dim", operationFields(schema, operation).join(", ")),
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
