// Shows a run's page: loads the run, and switches between its tabs.

// A long run is first drawn from only this many steps, its "opening", while the rest loads.
const OPENING_STEPS = 40;

/** Show a run, pick up its jobs, and reload it whenever it changes. */
async function showRunPage(page, name) {
  const needsAllSteps = Number(page.query.step) > OPENING_STEPS || page.query.tab || page.query.follow;
  const first = needsAllSteps ? null : OPENING_STEPS;
  const run = await getJson(`runs/${encodeURIComponent(name)}/outline`, { first });
  // A name such as "last" will mean another run later, so the address takes the id.
  if (name !== run.id) page.path = `runs/${run.id}`;

  const view = new RunView(page, run);
  page.show(`${run.name} ${run.id.slice(0, 6)}`, view.node);
  await view.draw();
  await view.reload();
  if (!OFFLINE) await pickUpJobs(view);
  poll(page, 1500, () => view.reloadIfChanged());
}

/** Holds what the parts of a run's page share, and draws the header and the current tab. */
class RunView {
  /** Null until the first reload. */
  findings = null;
  /** What has been typed into the editor, by step number. */
  drafts = {};
  jobsNode = h(".jobs");
  #header = h("header.head");
  #tabBar = h("nav.tabs", { "aria-label": "Views of this run" });
  #body = h(".body");
  /** Made once, so that it keeps its selection while another tab is shown. */
  #stepsTab = null;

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
    fill(this.#header, runHeader(this));
    fill(
      this.#tabBar,
      tabs.map((tab, index) => this.#tabLink(tab, index + 1, tab === currentTab)),
    );
    this.page.moveSelection = null;
    if (currentTab.name === "steps") {
      await this.#drawStepsTab();
    } else if (this.findings) {
      fill(this.#body, await currentTab.build(this));
    }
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
      { name: "steps", title: "Steps", tally: run.opening ? 0 : run.steps.length },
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
    this.draw();
  }

  /** Put the Steps tab on screen, and bring it up to date. */
  #drawStepsTab() {
    this.#stepsTab ??= new StepsTab(this);
    if (!this.#stepsTab.node.isConnected) fill(this.#body, this.#stepsTab.node);
    this.page.moveSelection = (offset) => this.#stepsTab.moveSelection(offset);
    return this.#stepsTab.update();
  }
}
