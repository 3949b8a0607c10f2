// Shows a run's Conversation tab, keeping its list, conversation, timeline and detail pane on the same selected step.
//
// A narrow screen has room for either the list or the conversation, and for the detail pane only while it is open.

/** Tracks the selected step, and draws the tab's parts for it. */
class StepsTab {
  #view;
  #timeline;
  #list;
  #conversation;
  #detailPane;
  #finder;
  #toolbar = h(".toolbar.reading");
  #stepBar = h("nav.step-bar", { "aria-label": "The selected step" });
  #run = null;
  #tree = null;
  /** The number of the selected step, counted from 1, or undefined in a run with no steps. */
  #selected;

  constructor(view) {
    this.#view = view;
    const onSelect = (number) => this.#choose(number);
    const onFold = (number, isUnfolded) => this.#fold(number, isUnfolded);
    this.#timeline = new Timeline(onSelect);
    this.#list = new StepList({ onSelect: (number, how) => this.#chooseInList(number, how), onFold });
    this.#conversation = new Conversation(view, { onSelect: (number) => this.#chooseClicked(number), onFold });
    this.#finder = new Finder(view, {
      onFound: (number) => (number ? this.#choose(number) : this.#draw()),
      revealNextMark: (direction) => this.#conversation.revealNextMark(direction),
    });
    this.#detailPane = new DetailPane(view, {
      onSelect,
      onFollow: (value) => this.#finder.follow(value),
      onOpen: (isOpen) => this.#setOpen("detail", isOpen),
    });
    const tools = h(".tools", this.#finder.input, this.#toolbar);
    const reader = h(".reader", tools, this.#finder.bar, this.#conversation.node);
    const panes = h(".panes", this.#list.node, reader, this.#detailPane.node);
    this.node = h(".steps", this.#timeline.node, panes, this.#stepBar);
    this.node.addEventListener("mouseup", () => this.#detailPane.offerToFollow(getSelection().toString().trim()));
    const openPane = readDraft(`open pane.${view.id}`, "pane" in view.page.query && "detail");
    if (openPane) this.node.classList.add(`with-${openPane}`);
  }

  /** Draw the run as it is now. With `reveal`, as when the tab comes on screen, scroll to the selected step. */
  async update({ reveal }) {
    const { run, page } = this.#view;
    const before = this.#run;
    this.#run = run;
    if (run !== before) this.#tree = new StepTree(run);
    const askedFor = parseInt(page.query.step) || run.causes[0] || run.forked_at;
    if (run.steps.length > 0) this.#selected ??= clamp(askedFor || 1, 1, run.steps.length);
    // A conversation is read from its start, unless there is a reason to look at one step.
    await this.#draw({ reveal: reveal && Boolean(askedFor), place: reveal && page.savedPlace() });
    if (run.opening || (before && !before.opening && before.stamp === run.stamp)) return;
    await this.#finder.refresh();
    if (run.session && !OFFLINE) this.#conversation.showSession(await getJson(`runs/${run.id}/session`));
  }

  /** Select a later or an earlier step, passing over those that are folded away. */
  async moveSelection(offset) {
    const { order } = this.#tree;
    if (this.#selected)
      await this.#choose(order[clamp(this.#tree.placeOf(this.#selected) + offset, 0, order.length - 1)]);
  }

  /** Select a step at the user's wish, which goes into the address. */
  async #choose(number, { reveal = true } = {}) {
    this.#selected = number;
    this.#view.page.updateQuery({ step: number });
    await this.#draw({ reveal });
  }

  /** Select a step in the list, which on a narrow screen then gives way, unless the user is going through it. */
  async #chooseInList(number, { byKey = false } = {}) {
    if (!byKey) this.#setOpen("list", false);
    await this.#choose(number);
  }

  /** Select a step that was clicked in the conversation, which must not move under the pointer. */
  async #chooseClicked(number) {
    await this.#choose(number, { reveal: false });
    this.#list.revealSelected();
  }

  /** Show or hide the steps inside a step. If the selected one is hidden, the selection moves out to that step. */
  async #fold(number, isUnfolded) {
    this.#tree.setUnfolded(number, isUnfolded);
    await this.#choose(this.#tree.order[this.#tree.placeOf(this.#selected)], { reveal: false });
  }

  /** Open or close the "list" or the "detail" pane of a narrow screen. */
  #setOpen(pane, isOpen) {
    if (this.node.classList.contains(`with-${pane}`) === isOpen) return;
    this.node.classList.remove("with-list", "with-detail");
    this.node.classList.toggle(`with-${pane}`, isOpen);
    saveDraft(`open pane.${this.#view.id}`, isOpen && pane);
    this.#drawBars();
    this.#conversation.revealSelected();
  }

  /** Draw every part for the selected step. Scroll to a saved `place` or else, with `reveal`, to that step. */
  async #draw({ reveal = false, place = null } = {}) {
    const [run, tree, selected] = [this.#run, this.#tree, this.#selected];
    const { pattern, holders, isValue } = this.#finder.found;
    if (selected) tree.reveal(selected);
    const arcs = isValue ? arcsAlongValue(run.steps, holders) : arcsAroundStep(run.steps, selected);
    this.#list.draw({ run, tree, selected, arcs, holders: holders && new Set(holders) });
    if (reveal) this.#list.revealSelected();
    this.#timeline.draw(run, selected);
    this.#drawBars();
    this.node.classList.toggle("no-steps", !selected);
    const state = { run, tree, order: tree.order, selected, pattern, firstSeenAt: isValue && holders[0] };
    await Promise.all([
      selected && this.#detailPane.show(selected, pattern),
      this.#drawConversation(state, { reveal, place }),
    ]);
  }

  /** Draw the conversation, and scroll it as `draw` says. */
  async #drawConversation(state, { reveal, place }) {
    await this.#conversation.draw(state, { around: place?.step ?? (reveal && state.selected) });
    if (this.#finder.found.holders?.includes(state.selected)) await this.#conversation.loadHiddenMatch();
    if (place) {
      this.#conversation.returnTo(place);
    } else if (reveal) {
      this.#conversation.revealSelected();
    }
  }

  /** Draw the controls above the conversation, and the bar that keeps the selected step in view on a narrow screen. */
  #drawBars() {
    const toggleMarkdown = () => {
      saveSetting("markdown", showsMarkdown() ? "off" : "on");
      return this.#draw();
    };
    const attributes = { "aria-pressed": String(showsMarkdown()), "data-key": "m", title: "Format messages, or not" };
    update(this.#toolbar, button("toggle", "Markdown", toggleMarkdown, attributes));
    this.#finder.drawBar(this.#selected);
    if (!this.#selected) return;
    const paneButton = (pane, label) => {
      const isOpen = this.node.classList.contains(`with-${pane}`);
      return button(`toggle.for-${pane}`, label, () => this.#setOpen(pane, !isOpen), {
        "aria-pressed": String(isOpen),
      });
    };
    update(
      this.#stepBar,
      paneButton("list", "List"),
      button("quiet", "‹", () => this.moveSelection(-1), { "aria-label": "Previous step" }),
      h("span.grow", h("span.dim", `Step ${this.#selected} `), stepRowName(this.#run.steps[this.#selected - 1])),
      button("quiet", "›", () => this.moveSelection(1), { "aria-label": "Next step" }),
      paneButton("detail", "Detail"),
    );
  }
}
