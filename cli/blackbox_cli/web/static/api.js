// Asking the server, or in an exported page, looking up what it would have said.

const DATA = JSON.parse(document.getElementById("data").textContent);
const offline = "answers" in DATA;

function remembered(name, value) {
  try {
    if (value !== undefined) localStorage.setItem(`blackbox.${name}`, value);
    return localStorage.getItem(`blackbox.${name}`);
  } catch {
    return value ?? null;
  }
}

const token = offline ? null : remembered("token", new URLSearchParams(location.search).get("token") ?? undefined);

async function request(method, path, query = {}, body) {
  const headers = token ? { authorization: `Bearer ${token}` } : {};
  if (body !== undefined) headers["content-type"] = body instanceof Blob ? "application/octet-stream" : "application/json";
  const response = await fetch(`api${address(path, query).slice(1)}`, { method, headers, body }).catch(() => {
    throw new Error("The server does not answer. Start it again with: blackbox ui");
  });
  if (!response.ok) throw new Error((await response.json().catch(() => ({}))).detail ?? `The server answered ${response.status}.`);
  return response;
}

async function get(path, query) {
  if (!offline) return (await request("GET", path, query)).json();
  const [, list, number] = path.match(/^(.*\/details)\/(\d+)$/) ?? [];
  const found = list ? DATA.answers[list]?.[number - 1] : DATA.answers[path];
  if (found === undefined) throw new Error("That is not part of this file.");
  return found;
}

// JSON as a person typed it. Parsing it here would round large numbers, and turn 1.0 into 1.
class Typed {
  constructor(text, what) {
    try {
      JSON.parse(text);
    } catch (error) {
      throw new Error(`${what} is not valid JSON: ${error.message}. Text takes double quotes.`);
    }
    this.text = text;
  }
}

function serialise(value) {
  if (value instanceof Typed) return value.text;
  if (value?.constructor !== Object) return JSON.stringify(value);
  const given = Object.entries(value).filter(([, item]) => item !== undefined);
  return `{${given.map(([key, item]) => `${JSON.stringify(key)}:${serialise(item)}`).join(",")}}`;
}

const post = async (path, body, query) => (await request("POST", path, query, body instanceof Blob ? body : serialise(body))).json();

// For a page that is still shown and visible. A miss is left for the next time.
async function every(page, milliseconds, action) {
  while (!offline) {
    await new Promise((resolve) => setTimeout(resolve, milliseconds));
    if (page.left) return;
    if (!document.hidden) await action().catch(() => {});
  }
}
