// Searches a run for a text, or follows a value through it. The address holds one or the other, as `find` or `follow`.

const SEARCH_DELAY_MILLISECONDS = 250;
const MAX_SOUGHT_LENGTH = 1000;
const NOTHING_FOUND = { pattern: null, holders: null, isValue: false };

/** Holds the search box, and knows which steps hold what is sought. */
class Finder {
  /** The `pattern` to mark, the numbers of the steps that are its `holders`, and whether it `isValue`. */
  found = NOTHING_FOUND;
  input = h("input.grow", {
    type: "search",
    placeholder: "Search this run",
    "aria-label": "Search this run",
    "data-key": "/",
  });
  bar = h(".found-bar");
  #view;
  #onFound;
  #revealNextMark;
  #selected = 0;
  #sought = "";
  #latestSearch = 0;
  #typingTimer;

  /** `onFound` is called with the step to go to, if there is one, whenever `found` or the place in it changes. */
  constructor(view, { onFound, revealNextMark }) {
    this.#revealNextMark = revealNextMark;
    this.#view = view;
    this.#onFound = onFound;
    this.input.value = view.page.query.find ?? "";
    this.input.addEventListener("input", () => {
      clearTimeout(this.#typingTimer);
      view.page.updateQuery({ find: this.input.value, follow: null });
      this.#typingTimer = setTimeout(() => this.#search({ move: true }), SEARCH_DELAY_MILLISECONDS);
    });
    this.input.addEventListener(
      "keydown",
      onEnter((event) => this.#goToNext(event.shiftKey ? -1 : 1)),
    );
  }

  /** Mark a value everywhere, and go to the step where it first appears. An empty value stops following. */
  async follow(value) {
    this.input.value = "";
    this.#view.page.updateQuery({ follow: value, find: null });
    await this.#search({ move: true });
  }

  /** Search again for what the address names, since the run has been loaded or has changed. */
  async refresh() {
    const { find, follow, step } = this.#view.page.query;
    if (find || follow) await this.#search({ move: !step });
  }

  /** Say where the selected step stands among those that were found. */
  drawBar(selected) {
    this.#selected = selected;
    const { holders, isValue, isOnlyInOutcome } = this.found;
    if (!holders) {
      update(this.bar);
      return;
    }
    const place = holders.indexOf(selected) + 1;
    let result = ` is in ${formatCount(holders.length, "step")}`;
    if (holders.length === 0) result = " is in no step";
    if (holders.length > 0 && isValue) result += `, first in step ${holders[0]}`;
    if (place > 0 && !isValue) result += `, of which this is number ${place}`;
    if (isOnlyInOutcome) result = " is only in the outcome";
    const caveat = OFFLINE && " Very long texts are cut in this file.";
    update(
      this.bar,
      h("span.grow", { role: "status" }, h("mark", truncate(this.#sought, 40)), `${result}.`, caveat),
      button("quiet", "↑", () => this.#goToNext(-1), { "aria-label": "Previous match", "data-key": "N" }),
      button("quiet", "↓", () => this.#goToNext(1), { "aria-label": "Next match", "data-key": "n" }),
      button("quiet", isValue ? "Stop following" : "Clear", () => this.follow(""), { "data-key": "Escape" }),
    );
  }

  /** Find the steps that hold what the address names. */
  async #search({ move }) {
    const searchNumber = ++this.#latestSearch;
    const { find, follow } = this.#view.page.query;
    const sought = (follow ?? find ?? "").slice(0, MAX_SOUGHT_LENGTH);
    let found = { ...NOTHING_FOUND };
    if (follow) {
      found = { pattern: valuePattern(sought), holders: await stepsWithValue(this.#view.id, sought), isValue: true };
    } else if (find) {
      found = { pattern: textPattern(sought), holders: await stepsWithText(this.#view.id, sought), isValue: false };
    }
    if (searchNumber !== this.#latestSearch) return;
    const { output, error, traceback, steps } = this.#view.run;
    found.isOnlyInOutcome =
      found.holders?.length === 0 && [output, error, traceback].some((text) => text && found.pattern.test(text));
    if (found.isOnlyInOutcome) found.holders.push(steps.length);
    this.found = found;
    this.#sought = sought;
    const staysPut = !move || (!found.isValue && found.holders?.includes(this.#selected));
    await this.#onFound(staysPut ? move && this.#selected : found.holders?.[0]);
  }

  /** Go to the next or the previous match that is out of view, and round from the last to the first. */
  async #goToNext(direction) {
    if (this.#revealNextMark(direction)) return;
    const holders = this.found.holders ?? [];
    const ordered = direction > 0 ? holders : holders.toReversed();
    await this.#onFound(ordered.find((number) => (number - this.#selected) * direction > 0) ?? ordered[0]);
  }
}

/** List the steps that hold a value as a whole, other than in a model's parameters. */
async function stepsWithValue(runId, value) {
  const pattern = valuePattern(value);
  const details = await getJson(`runs/${runId}/details`, { holding: value });
  const holdsValue = ({ side, text }) => side !== "params" && pattern.test(text);
  return details.filter((detail) => detail.sections.some(holdsValue)).map((detail) => detail.number);
}

/** List the steps whose part of the conversation holds a text. An exported page has no server to ask. */
async function stepsWithText(runId, text) {
  if (!OFFLINE) return getJson(`runs/${runId}/search`, { text });
  const pattern = textPattern(text);
  const holdsText = (part) =>
    Object.entries(part ?? {}).some(([key, item]) => {
      if (key === "text" || key === "name") return pattern.test(item);
      return typeof item === "object" && holdsText(item);
    });
  const blocks = await getJson(`runs/${runId}/transcript`);
  return blocks.filter(holdsText).map((block) => block.number);
}
