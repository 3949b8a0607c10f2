// Shows the list of runs, with its filters.

const RUNS_PER_PAGE = 50;
const MAX_RUNS_PER_REQUEST = 1000;
const TYPING_DELAY_MILLISECONDS = 300;
const RUN_FILTERS = ["search", "outcome", "name", "since"];
const RUN_COLUMNS = ["Outcome", "Run", "Output", "Calls", "Time", "Cost", "Started"];
const OUTCOME_CHOICES = { "": "Any outcome", failed: "Failed", passed: "Passed" };
const SINCE_CHOICES = { "": "Any time", "1h": "Last hour", "1d": "Last day", "7d": "Last week" };

/** Show the list of runs, and keep it up to date. */
async function showRunListPage(page) {
  const list = new RunList(page);
  await list.load();
  page.show("Runs", h(".page", !OFFLINE && runListToolbar(list), list.node));
  page.moveSelection = (offset) => list.moveFocus(offset);
  page.refresh = () => list.load();
  poll(page, 1500, async () => {
    if (list.isCheapToReload()) await list.load();
  });
}

/** Loads and draws the runs that match the filters. */
class RunList {
  node = h(".results");
  #page;
  #filters;
  #runs = [];
  #latestRequest = 0;
  #drawnState;
  #typingTimer;

  constructor(page) {
    this.#page = page;
    this.#filters = Object.fromEntries(RUN_FILTERS.map((name) => [name, page.query[name] ?? ""]));
  }

  /** Load the listed runs again or, with `older`, add the next page of them. */
  async load({ older = false } = {}) {
    const requestNumber = ++this.#latestRequest;
    const limit = older ? RUNS_PER_PAGE : clamp(this.#runs.length, RUNS_PER_PAGE, MAX_RUNS_PER_REQUEST);
    const before = older ? this.#runs.at(-1).id : null;
    const loaded = await getJson("runs", { ...this.#filters, limit, before });
    if (requestNumber !== this.#latestRequest) return;
    this.#runs = older ? [...this.#runs, ...loaded] : loaded;

    // The minute is part of the state so that "5 min ago" moves on.
    const minute = Math.floor(Date.now() / 60000);
    const state = JSON.stringify([this.#runs, this.#filters, loaded.length, minute]);
    if (state === this.#drawnState) return;
    this.#drawnState = state;
    this.#draw(loaded.length === limit);
  }

  /** Say whether the list may be polled, which a search or a very long list may not. */
  isCheapToReload() {
    return !this.#filters.search && this.#runs.length <= MAX_RUNS_PER_REQUEST;
  }

  /** Make an input or a select control the named filter, and return it. */
  bindFilter(name, control) {
    control.value = this.#filters[name];
    control.addEventListener("input", () => {
      this.#filters[name] = control.value;
      this.#runs = [];
      this.#page.updateQuery(this.#filters);
      clearTimeout(this.#typingTimer);
      const delay = control.tagName === "SELECT" ? 0 : TYPING_DELAY_MILLISECONDS;
      this.#typingTimer = setTimeout(() => this.load(), delay);
    });
    return control;
  }

  /** Move the keyboard focus up or down the list. */
  moveFocus(offset) {
    const links = [...this.node.querySelectorAll("td.name a")];
    const index = Math.max(0, links.indexOf(document.activeElement) + offset);
    links[index]?.focus();
  }

  /** Draw the runs, keeping the focus on the one that has it. */
  #draw(mayHaveOlder) {
    const focusedHref = this.node.contains(document.activeElement) && document.activeElement.getAttribute("href");
    if (this.#runs.length > 0) {
      const olderButton = mayHaveOlder && button("more", "Older runs", () => this.load({ older: true }));
      fill(this.node, table(RUN_COLUMNS, this.#runs.map(runRow), "runs"), olderButton);
    } else if (Object.values(this.#filters).some(Boolean)) {
      fill(this.node, emptyState("No run matches", h("p", "Try fewer filters.")));
    } else {
      fill(this.node, gettingStarted());
    }
    const links = [...this.node.querySelectorAll("a")];
    links.find((link) => link.getAttribute("href") === focusedHref)?.focus();
  }
}

/** Build the filters, and the controls for importing. */
function runListToolbar(list) {
  const searchInput = h("input.grow", {
    type: "search",
    placeholder: "Search inputs, outputs and errors",
    "aria-label": "Search",
    "data-key": "/",
  });
  const nameInput = h("input", { placeholder: "Agent's name", "aria-label": "Agent's exact name" });
  return h(
    ".toolbar",
    list.bindFilter("search", searchInput),
    list.bindFilter("name", nameInput),
    list.bindFilter("outcome", dropdown("Outcome", OUTCOME_CHOICES)),
    list.bindFilter("since", dropdown("Started", SINCE_CHOICES)),
    importControls(),
  );
}

/** Build a run's row, which opens the run when it is clicked. */
function runRow(run) {
  function openRun(event) {
    if (!event.target.closest("a")) navigate(`runs/${run.id}`);
  }
  const origin = run.parent && h("span.dim", `fork of ${run.parent.slice(0, 6)} at step ${run.forked_at} · `);
  return h(
    "tr.row",
    { onclick: openRun },
    h("td", outcomeBadge(run), " ", incompleteBadge(run)),
    h("td.name", runLink(run.id, {}, h("strong", run.name), " ", h("code.dim", run.id.slice(0, 8)))),
    h(run.error ? "td.result.error" : "td.result", origin, run.error ?? run.output),
    h("td.number", formatNumber(run.model_calls + run.tool_calls)),
    h("td.number.wide", formatDuration(run.seconds)),
    h("td.number.wide", formatDollars(run.cost)),
    h("td.number", timeAgo(run.started_at)),
  );
}

/** Build the three ways to get a first run into an empty store. */
function gettingStarted() {
  const demoCard = h(
    ".card",
    h("h3", "Try the demo"),
    h("pre", "blackbox demo"),
    h("p.dim", "A failing agent, and its proven cause. It needs no key."),
  );
  const recordCard = h(
    ".card",
    h("h3", "Record your agent"),
    h("pre", "blackbox record -- python agent.py"),
    h("p.dim", "With no change to its code."),
  );
  const dropCard = h(
    ".card.dashed",
    h("h3", "Drop logs here"),
    h("p.dim", "Traces, chat logs, a coding agent's sessions, evaluation logs or a Blackbox bundle."),
  );
  return emptyState(
    "No runs yet",
    h("p", "Runs appear here as they are recorded into ", h("code", PAGE_DATA.store), "."),
    h(".starts", demoCard, recordCard, dropCard),
  );
}
