// Talks to the server or, in an exported page, looks up the answers that were saved with it.

const PAGE_DATA = JSON.parse(document.getElementById("data").textContent);
const OFFLINE = "answers" in PAGE_DATA;
const TOKEN = OFFLINE ? null : findToken();
const NO_ANSWER = "The server does not answer. Start it again with `blackbox ui`.";
const NEW_TOKEN = "The server has another token now. Open the address that it printed.";

/** Return the token in the address and save it for later visits, or else the one that was saved. */
function findToken() {
  const token = new URLSearchParams(location.search).get("token");
  if (token === null) return loadSetting("token");
  saveSetting("token", token);
  return token;
}

/** Send a request to the API and return the response, or throw an error that can be shown to the user. */
async function request(method, path, query = {}, body) {
  const headers = {};
  if (TOKEN) headers.authorization = `Bearer ${TOKEN}`;
  if (body !== undefined) {
    headers["content-type"] = body instanceof Blob ? "application/octet-stream" : "application/json";
  }
  const url = `api/${path}${queryString(query)}`;
  const response = await fetch(url, { method, headers, body }).catch(() => {
    setConnection(NO_ANSWER);
    throw new Error(NO_ANSWER);
  });
  setConnection(response.status === 401 ? NEW_TOKEN : null);
  if (!response.ok) {
    const refusal = await response.json().catch(() => ({}));
    throw new Error(refusal.detail ?? `The server answered ${response.status}.`);
  }
  return response;
}

/** Return the JSON at a path of the API. */
async function getJson(path, query) {
  if (OFFLINE) return savedAnswer(path);
  const response = await request("GET", path, query);
  return response.json();
}

/** Post a file or a JSON body to a path of the API, and return the JSON of the answer. */
async function post(path, body, query) {
  const encoded = body instanceof Blob ? body : toJson(body);
  const response = await request("POST", path, query, encoded);
  return response.json();
}

/** Look a path up in an exported page, which holds the details of a run's steps as one list. */
function savedAnswer(path) {
  const [, listPath, stepNumber] = path.match(/^(.*\/details)\/(\d+)$/) ?? [];
  const answer = listPath ? PAGE_DATA.answers[listPath]?.[stepNumber - 1] : PAGE_DATA.answers[path];
  if (answer === undefined) throw new Error("That is not part of this file.");
  return answer;
}

/** Say whether a path can be read: any path from the server, but only the saved ones in an exported page. */
function isAvailable(path) {
  return !OFFLINE || path in PAGE_DATA.answers;
}

/** Keeps JSON exactly as it was typed. Parsing it here would round large numbers, and turn 1.0 into 1. */
class RawJson {
  constructor(text, description) {
    try {
      JSON.parse(text);
    } catch (error) {
      throw new Error(`${description} is not valid JSON: ${error.message}. Text takes double quotes.`);
    }
    this.text = text;
  }
}

/** Encode a value as JSON, copying in the text of any RawJson among its fields. */
function toJson(value) {
  if (value instanceof RawJson) return value.text;
  if (!isPlainObject(value)) return JSON.stringify(value);
  const fields = Object.entries(value)
    .filter(([, item]) => item !== undefined)
    .map(([key, item]) => `${JSON.stringify(key)}:${toJson(item)}`);
  return `{${fields.join(",")}}`;
}

/** Call `refresh` at intervals until the user leaves the page, pausing while the browser's tab is hidden. */
async function poll(page, milliseconds, refresh) {
  if (OFFLINE) return;
  while (true) {
    await sleep(milliseconds);
    if (page.closed) return;
    if (document.hidden) continue;
    try {
      await refresh();
    } catch {
      // The next round tries again.
    }
    // Another tab may have been given the token of a server that was started anew.
    if (!isConnected && (loadSetting("token") ?? TOKEN) !== TOKEN) location.reload();
  }
}
