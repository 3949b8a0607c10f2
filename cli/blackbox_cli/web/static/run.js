// Shows a run's page: loads the run, and switches between its tabs.

// A long run is first drawn from its "opening", which goes this many steps past the selected one, while the rest loads.
const OPENING_STEPS = 40;
const MAX_OPENING_STEPS = 1000;

/** Show a run, pick up its jobs, and reload it whenever it changes. */
async function showRunPage(page, name) {
  const wanted = Math.max(parseInt(page.query.step) || 0, page.savedPlace()?.step ?? 0) + OPENING_STEPS;
  const needsAllSteps = wanted > MAX_OPENING_STEPS || page.query.tab || page.query.pane;
  const run = await getJson(`runs/${encodeURIComponent(name)}/outline`, { first: needsAllSteps ? null : wanted });
  // A name such as "last" will mean another run later, so the address takes the id.
  if (name !== run.id) page.path = `runs/${run.id}`;

  const view = new RunView(page, run);
  page.show(`${truncate(run.title ?? run.name, 60)} ${run.id.slice(0, 6)}`, view.node);
  await view.draw();
  await view.reload();
  if (!OFFLINE) await pickUpJobs(view);
  poll(page, 1500, () => view.reloadIfChanged());
}

/** Holds what the parts of a run's page share, and draws the header and the current tab. */
class RunView {
  /** Null until the first reload. */
  findings = null;
  jobsNode = h(".jobs");
  #header = h("header.head");
  #tabBar = h("nav.tabs", { "aria-label": "Views of this run" });
  #body = h(".body", { tabindex: -1 });
  /** Made once, so that it keeps its selection while another tab is shown. */
  #stepsTab = null;
  #shownTab = null;
  #latestDraw = 0;

  constructor(page, run) {
    this.page = page;
    this.run = run;
    this.id = run.id;
    this.options = new JobOptions(run);
    this.node = h(".run", this.#header, this.options.node, this.jobsNode, this.#tabBar, this.#body);
  }

  /** Draw the header, the tab bar and the tab that the address names. */
  async draw() {
    const tabs = this.#availableTabs();
    const currentTab = tabs.find((tab) => tab.name === this.page.query.tab) ?? tabs[0];
    const drawNumber = ++this.#latestDraw;
    update(this.#header, runHeader(this));
    update(
      this.#tabBar,
      tabs.map((tab, index) => this.#tabLink(tab, index + 1, tab === currentTab)),
    );
    this.page.moveSelection = null;
    if (currentTab.name === "steps") {
      await this.#drawStepsTab();
    } else if (this.findings) {
      const content = await currentTab.build(this);
      if (drawNumber === this.#latestDraw) this.#showTab(currentTab.name, content);
    }
  }

  /** Put the keyboard's focus on the current tab's content. */
  focusBody() {
    this.#body.focus({ preventScroll: true });
  }

  /** Return a step's detail. */
  detailOf(number, { whole }) {
    return getJson(`runs/${this.id}/details/${number}`, { whole: whole || null, first: this.#openingLength() });
  }

  /** Return what these steps add to the conversation. */
  async blocksOf(numbers, { whole }) {
    const path = `runs/${this.id}/transcript`;
    const blocks = await getJson(path, { step: numbers, whole: whole || null, first: this.#openingLength() });
    return OFFLINE ? numbers.map((number) => blocks[number - 1]) : blocks;
  }

  /** Return how many steps are loaded of a run that is not yet loaded whole, or else null. */
  #openingLength() {
    return this.run.opening ? this.run.steps.length : null;
  }

  /** Load the whole run and its findings, and draw them, on the named tab if there is one. */
  async reload(tabName) {
    [this.run, this.findings] = await Promise.all([
      getJson(`runs/${this.id}/outline`),
      getJson(`runs/${this.id}/findings`),
    ]);
    if (this.page.closed) return;
    if (tabName) this.page.updateQuery({ tab: tabName }, { addToHistory: true });
    await this.draw();
  }

  /** Reload if the run has changed in the store, but not while a job is being watched. */
  async reloadIfChanged() {
    if (this.jobsNode.querySelector("progress")) return;
    const { stamp } = await getJson(`runs/${this.id}/stamp`);
    if (stamp !== this.run.stamp) await this.reload();
  }

  /** List the tabs that this run has, the default one first. */
  #availableTabs() {
    const { run, findings } = this;
    const tabs = [
      { name: "steps", title: "Conversation", tally: run.opening ? 0 : run.steps.length },
      { name: "findings", title: "Findings", tally: findings ? countFindings(findings) : 0, build: findingsTab },
      // The tree of forks includes the original run.
      { name: "forks", title: "Forks", tally: findings ? findings.forks.length - 1 : 0, build: forksTab },
    ];
    const otherRun = this.page.query.with ?? run.parent;
    if (otherRun && isAvailable(`runs/${otherRun}/outline`)) {
      const title = otherRun === run.parent ? "Against its parent" : "Compare";
      tabs.push({ name: "compare", title, tally: 0, build: (view) => compareTab(view, otherRun) });
    }
    if (isAvailable(`runs/${run.id}/graph`)) tabs.push({ name: "graph", title: "Graph", tally: 0, build: graphTab });
    return tabs;
  }

  /** Build a tab's link. */
  #tabLink({ name, title, tally }, shortcutKey, isCurrent) {
    const attributes = {
      href: addressOf(this.page.path, { ...this.page.query, tab: name }),
      "data-id": name,
      "aria-current": isCurrent && "page",
      "data-key": shortcutKey,
      onclick: (event) => this.#openTab(event, name),
    };
    return h("a", attributes, title, tally > 0 && h("span.tally", formatNumber(tally)));
  }

  /** Switch tabs without loading the run again, unless the click asks the browser for a new window. */
  #openTab(event, name) {
    if (event.metaKey || event.ctrlKey) return;
    event.preventDefault();
    this.page.updateQuery({ tab: name === "steps" ? null : name }, { addToHistory: true });
    return this.draw();
  }

  /** Put a tab's content on screen, or bring it up to date in place if that tab is there already. */
  #showTab(name, content) {
    if (this.#shownTab === name) {
      update(this.#body, content);
    } else {
      fill(this.#body, content).scrollTop = 0;
    }
    this.#shownTab = name;
  }

  /** Put the Conversation tab on screen, and bring it up to date. */
  #drawStepsTab() {
    this.#stepsTab ??= new StepsTab(this);
    const reveal = this.#shownTab !== "steps";
    this.#showTab("steps", this.#stepsTab.node);
    this.page.moveSelection = (offset) => this.#stepsTab.moveSelection(offset);
    return this.#stepsTab.update({ reveal });
  }
}
