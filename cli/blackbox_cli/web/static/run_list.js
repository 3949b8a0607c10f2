// Shows the list of runs, and keeps it up to date without moving a row that the user may be aiming at.
//
// The list holds the rows on screen and the latest answer of the server. While the user is at the list, an answer only
// changes rows in place, and what it adds or removes is offered by a button. Otherwise it takes their place.

const RUNS_PER_PAGE = 50;
const MAX_RUNS_PER_REQUEST = 1000;
const LIST_POLL_MILLISECONDS = 1500;
// A search may read every run, so a list rests this many times as long as it took to load.
const LIST_REST_FACTOR = 5;
const LIST_SCROLL_MILLISECONDS = 150;

/** Show the list of runs as the user left it, and keep it up to date. */
async function showRunListPage(page) {
  const list = new RunList(page);
  const place = page.savedPlace();
  await list.loadUpTo(place);
  const toolbar =
    !OFFLINE &&
    h(
      ".toolbar.list-tools",
      list.filters.controls(() => list.openById()),
      importControls(),
    );
  page.show("Runs", h(".page", toolbar, list.node));
  if (page.closed) return;
  list.keepPlace(place);
  page.moveSelection = (offset) => list.moveFocus(offset);
  page.refresh = () => list.load();
  poll(page, LIST_POLL_MILLISECONDS, () => list.checkForChanges());
}

/** Loads and draws the runs that match the filters. */
class RunList {
  node = h(".results");
  filters;
  #page;
  #main = document.querySelector("main");
  #shown = [];
  #latest = [];
  /** How many rows the user has asked for. */
  #wanted = RUNS_PER_PAGE;
  #hasOlder = false;
  #problem = null;
  /** Whether the user waits for a load. The rows are then not yet those of the filters. */
  #isLoading = false;
  /** Counts the user's requests, so that the answer to an earlier one is dropped. */
  #requestNumber = 0;
  #typingTimer;
  #restsUntil = 0;
  #chosenId = null;

  constructor(page) {
    this.#page = page;
    this.filters = new RunFilters(page, (delay) => this.#startOver(delay));
  }

  /** Load the runs and show them, whatever the user is doing. */
  async load() {
    clearTimeout(this.#typingTimer);
    const requestNumber = ++this.#requestNumber;
    this.#isLoading = true;
    let runs = [];
    let problem = null;
    try {
      runs = await this.#fetch(this.#wanted + 1);
    } catch (error) {
      problem = error.message;
    }
    if (requestNumber !== this.#requestNumber) return;
    this.#isLoading = false;
    this.#problem = problem;
    this.#latest = runs;
    this.#showLatest();
  }

  /** Load as many runs as a saved place had, and a page more if new runs have pushed its last row out. */
  async loadUpTo(place) {
    this.#wanted = place?.wanted ?? RUNS_PER_PAGE;
    await this.load();
    const isMissing = (id) => id && !this.#shown.some((run) => run.id === id);
    if (this.#hasOlder && [place?.topId, place?.chosenId].some(isMissing)) {
      this.#wanted += RUNS_PER_PAGE;
      await this.load();
    }
  }

  /** Ask the server what has changed, and show as much of it as the user's aim allows. */
  async checkForChanges() {
    if (this.#isLoading || Date.now() < this.#restsUntil) return;
    const requestNumber = this.#requestNumber;
    const runs = await this.#fetch(this.#wanted + this.#newRuns().length + RUNS_PER_PAGE);
    if (requestNumber !== this.#requestNumber) return;
    this.#problem = null;
    this.#latest = runs;
    if (this.#shown.length > 0 && this.#isInUse()) {
      this.#changeInPlace();
    } else {
      this.#showLatest();
    }
  }

  /** Open the run whose id starts with the searched text, if just one does. */
  async openById() {
    const text = this.filters.values.search.toLowerCase();
    if (this.#isLoading) await this.load();
    const matches = this.#shown.filter((run) => text && run.id.startsWith(text));
    if (matches.length === 1 && !this.#page.closed) navigate(`runs/${matches[0].id}`);
  }

  /** Move the keyboard focus up or down the list, starting at the first row in view. */
  moveFocus(offset) {
    const row = document.activeElement.closest(".row");
    const next = offset > 0 ? row?.nextElementSibling : row?.previousElementSibling;
    (row ? next : this.#topRow())?.querySelector("a")?.focus();
  }

  /** Go back to a saved place, and from now on save the place whenever it changes. */
  keepPlace(place) {
    this.#main.scrollTop = 0;
    const topRow = this.#rowOf(place?.topId);
    if (topRow) this.#main.scrollTop = topRow.getBoundingClientRect().top - place.top;
    this.#chosenId = place?.chosenId;
    this.#rowOf(this.#chosenId)?.querySelector("a")?.focus({ preventScroll: true });

    const choose = (event) => {
      this.#chosenId = event.target.closest(".row")?.dataset.id;
      this.#savePlace();
    };
    // A click is seen before its row opens the run, after which the address is another page's.
    this.node.addEventListener("click", choose, { capture: true });
    this.node.addEventListener("focusin", choose);
    let timer;
    const onScroll = () => {
      clearTimeout(timer);
      timer = setTimeout(() => this.#savePlace(), LIST_SCROLL_MILLISECONDS);
      if (this.#page.closed) this.#main.removeEventListener("scroll", onScroll);
    };
    this.#main.addEventListener("scroll", onScroll);
  }

  /** Save the place by its rows and not in pixels, since new runs may have come by the time the user is back. */
  #savePlace() {
    const topRow = this.#main.scrollTop > 0 ? this.#topRow() : null;
    const top = topRow?.getBoundingClientRect().top;
    this.#page.savePlace({ wanted: this.#wanted, topId: topRow?.dataset.id, top, chosenId: this.#chosenId });
  }

  /** Return the first row that is wholly in view. */
  #topRow() {
    const edge = this.node.querySelector(".list-status").getBoundingClientRect().bottom;
    return [...this.node.querySelectorAll(".row")].find((row) => row.getBoundingClientRect().top >= edge);
  }

  /** Return a run's row, if it is listed. */
  #rowOf(id) {
    return [...this.node.querySelectorAll(".row")].find((row) => row.dataset.id === id);
  }

  /** Load the first page for changed filters, once the typing has paused. */
  #startOver(delay) {
    this.#requestNumber++;
    this.#isLoading = true;
    this.#wanted = RUNS_PER_PAGE;
    this.#draw();
    clearTimeout(this.#typingTimer);
    this.#typingTimer = setTimeout(() => this.load(), delay);
  }

  /** Return up to `count` runs that match the filters, from the newest or from the one `before` an id. */
  async #fetch(count, before = null) {
    if (OFFLINE) return getJson("runs");
    const filters = { ...this.filters.values };
    const started = Date.now();
    const runs = [];
    while (runs.length < count) {
      const limit = Math.min(count - runs.length, MAX_RUNS_PER_REQUEST);
      const loaded = await getJson("runs", { ...filters, limit, before: runs.at(-1)?.id ?? before });
      runs.push(...loaded);
      if (loaded.length < limit) break;
    }
    this.#restsUntil = Date.now() + LIST_REST_FACTOR * (Date.now() - started);
    return runs;
  }

  /** Add the next page below the rows, and give its first row the focus. */
  async #showOlder() {
    if (this.#isLoading) return;
    const requestNumber = ++this.#requestNumber;
    const older = await this.#fetch(RUNS_PER_PAGE + 1, this.#shown.at(-1).id);
    if (requestNumber !== this.#requestNumber) return;
    // A check that began meanwhile asked for too few runs.
    this.#requestNumber++;
    this.#hasOlder = older.length > RUNS_PER_PAGE;
    this.#shown = [...this.#shown, ...older.slice(0, RUNS_PER_PAGE)];
    this.#wanted += RUNS_PER_PAGE;
    this.#draw();
    this.#rowOf(older[0]?.id)?.querySelector("a").focus({ preventScroll: true });
  }

  /** Say whether the user may be aiming at a row. A finger gives no warning, so on a touch screen they always may. */
  #isInUse() {
    const isAimedAt = this.node.querySelector(".scroll:hover, .scroll:focus-within, button:hover, button:focus");
    return Boolean(isAimedAt) || this.#main.scrollTop > 0 || matchMedia("(hover: none)").matches;
  }

  /** Put the latest answer in the place of the rows. */
  #showLatest() {
    this.#shown = OFFLINE ? this.#latest : this.#latest.slice(0, this.#wanted);
    this.#hasOlder = this.#latest.length > this.#shown.length;
    this.#draw();
  }

  /** Give each row what the latest answer says of its run, and mark the rows that it no longer has. */
  #changeInPlace() {
    const latestById = new Map(this.#latest.map((run) => [run.id, run]));
    const lastFound = this.#shown.findLastIndex((run) => latestById.has(run.id));
    // Many new runs push the last rows out of the answer, which then says nothing of them.
    const isComplete = this.#latest.length < this.#wanted + RUNS_PER_PAGE;
    this.#shown = this.#shown.map(
      (run, index) => latestById.get(run.id) ?? { ...run, isGone: isComplete || index < lastFound },
    );
    this.#draw();
  }

  /** Return the runs of the latest answer that belong among the rows and are not there. */
  #newRuns() {
    const shownIds = new Set(this.#shown.map((run) => run.id));
    const lastShown = this.#latest.findLastIndex((run) => shownIds.has(run.id));
    const candidates = this.#hasOlder && lastShown >= 0 ? this.#latest.slice(0, lastShown) : this.#latest;
    return candidates.filter((run) => !shownIds.has(run.id));
  }

  /** Show what was held back, from the top of the list. */
  async #acceptChanges() {
    await this.load();
    this.#main.scrollTop = 0;
    this.node.querySelector(".row a")?.focus({ preventScroll: true });
  }

  /** Bring the page in line with the list, in place. */
  #draw() {
    this.node.setAttribute("aria-busy", String(this.#isLoading));
    update(this.node, this.#statusLine(), this.#content());
  }

  /** Build the line that stays in view above the rows: how many there are, each filter, and what is held back. */
  #statusLine() {
    let text = formatCount(this.#shown.length, "run");
    if (this.#hasOlder) text = `Latest ${text}`;
    if (this.#isLoading) text = "Looking…";
    const newCount = this.#newRuns().length;
    const isBehind = !this.#isLoading && (newCount > 0 || this.#shown.some((run) => run.isGone));
    const offer = newCount > 0 ? formatCount(newCount, "new run") : "Update the list";
    return h(
      ".list-status",
      { tabindex: -1 },
      h(".list-filters", h("span.dim", { role: "status" }, text), this.filters.chips()),
      h(".list-offer", isBehind && button("primary", offer, () => this.#acceptChanges(), { "data-id": "new runs" })),
    );
  }

  /** Build the rows, or what stands in their place. */
  #content() {
    if (this.#problem) return emptyState("The runs cannot be listed", h("p", prose(this.#problem)));
    if (this.#shown.length > 0) {
      const olderButton = this.#hasOlder && actionButton("more", "Older runs", "older runs", () => this.#showOlder());
      return [table(RUN_COLUMNS, this.#shown.map(runRow), "runs"), !this.#isLoading && olderButton];
    }
    if (this.#isLoading) return null;
    if (this.filters.active().length === 0) return gettingStarted();
    const clearButton = button("", "Clear the filters", () => this.filters.clear(this.filters.active()));
    return emptyState("No run matches", h("div", clearButton));
  }
}
