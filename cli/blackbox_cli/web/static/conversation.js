// Shows a run as a conversation. It holds a window of the steps, which moves with the scrolling and the selection.

const STEPS_PER_LOAD = 20;
const MAX_STEPS_IN_WINDOW = 120;
// The window grows when its edge is nearer than this.
const LOAD_AHEAD_PIXELS = 2000;

/** Loads and draws the steps around the one that is being read. */
class Conversation {
  #view;
  #onSelect;
  #onFold;
  #flow = h(".flow");
  /** As for StepList, with the `pattern` to mark and the step that a followed value is `firstSeenAt`. */
  #state = null;
  /** The steps in the window are those of `tree.order.slice(start, end)`. */
  #start = 0;
  #end = 0;
  /** By a step's number: its `block`, the `edition` of the run that this is from, and a `version` of its content. */
  #loaded = new Map();
  #wholeSteps = new Set();
  #loadsUnderWay = 0;
  #session = null;
  #wasSelectedInView = false;

  constructor(view, { onSelect, onFold }) {
    this.#view = view;
    this.#onSelect = onSelect;
    this.#onFold = onFold;
    this.node = h(".transcript", { role: "region", tabindex: 0, "aria-label": "Conversation" }, this.#flow);
    this.node.addEventListener("scroll", () => this.#growNearEdge(), { passive: true });
    this.node.addEventListener("keydown", (event) => this.#jumpByKey(event));
    this.node.addEventListener("scrollend", () => this.#notePlace());
    this.node.addEventListener("click", (event) => this.#selectClicked(event));
    // The pane shrinks when a job or a message appears above it.
    new ResizeObserver(() => this.#wasSelectedInView && this.revealSelected()).observe(this.node);
  }

  /** Draw the conversation in a new state, where it stands or else `around` the step with that number. */
  async draw(state, { around }) {
    const firstShown = this.#state?.order[this.#start];
    const size = Math.max(this.#end - this.#start, STEPS_PER_LOAD);
    this.#state = state;
    // A fold may have changed what stands at the window's indexes.
    let start = (firstShown && state.tree.placeOf(firstShown)) ?? 0;
    let end = start + size;
    const place = state.tree.placeOf(around);
    if (place < start || place >= end) {
      start = Math.max(0, place - STEPS_PER_LOAD / 2);
      end = start + STEPS_PER_LOAD;
    }
    await this.#showWindow(start, end);
  }

  /** Show the other turns of the run's session around it. */
  showSession(session) {
    this.#session = session;
    this.#drawWindow();
  }

  /** Scroll to the first mark in the selected step or else to the step, unless that is in view already. */
  revealSelected() {
    const exchange = this.#exchangeOf(this.#state?.selected);
    if (!exchange) return;
    this.#wasSelectedInView = true;
    const [mark] = this.#openMarks();
    const frame = this.node.getBoundingClientRect();
    const target = (mark ?? exchange.querySelector(".step")).getBoundingClientRect();
    const neededHeight = Math.min(target.height, frame.height / 2);
    if (target.top >= frame.top && target.top + neededHeight <= frame.bottom) return;
    // What led up to it is shown too, as far as there is room.
    const lead = Math.min(target.top - exchange.getBoundingClientRect().top, frame.height / 3);
    this.node.scrollTop += target.top - frame.top - lead - 12;
  }

  /** Scroll to the selected step's next mark below the view, or above it, and say whether there was one. */
  revealNextMark(direction) {
    const marks = this.#openMarks();
    const next =
      direction > 0
        ? marks.find((mark) => this.#offsetOf(mark) + mark.offsetHeight > this.node.clientHeight)
        : marks.findLast((mark) => this.#offsetOf(mark) < 0);
    if (!next) return false;
    const before = this.node.scrollTop;
    this.node.scrollTop += this.#offsetOf(next) - this.node.clientHeight / 3;
    return this.node.scrollTop !== before;
  }

  /** Load all of the selected step, if what is sought can only be in the part that was cut. */
  async loadHiddenMatch() {
    const exchange = this.#exchangeOf(this.#state.selected);
    if (!OFFLINE && exchange?.querySelector(".note.cut") && !exchange.querySelector("mark")) {
      await this.#showWhole(this.#state.selected);
    }
  }

  /** Open the folds around the selected step's marks, and return those. The outcome counts as part of the last step. */
  #openMarks() {
    const exchange = this.#exchangeOf(this.#state.selected);
    const marks = [...(exchange?.querySelectorAll("mark") ?? [])];
    if (exchange?.nextElementSibling?.matches(".ending")) marks.push(...this.#flow.querySelectorAll(".ending mark"));
    for (const mark of marks) {
      for (let fold = mark.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
    }
    return marks;
  }

  /** Go to the start or the end of the whole run by Home and End, and not only to that of the window. */
  async #jumpByKey(event) {
    if (event.key !== "Home" && event.key !== "End") return;
    event.preventDefault();
    const start = event.key === "Home" ? 0 : Math.max(0, this.#state.order.length - STEPS_PER_LOAD);
    await this.#showWindow(start, start + STEPS_PER_LOAD);
    this.node.scrollTop = event.key === "Home" ? 0 : this.node.scrollHeight;
  }

  /** Scroll back to a place that was saved with the address. */
  returnTo({ step, offset }) {
    const exchange = this.#exchangeOf(step);
    if (exchange) this.node.scrollTop += this.#offsetOf(exchange) - offset;
  }

  /** Save the place that is being read with the address, for Back and a reload. */
  #notePlace() {
    const first = this.#firstInView();
    if (!first) return;
    this.#view.page.savePlace({ step: Number(first.dataset.id), offset: this.#offsetOf(first) });
    const selected = this.#exchangeOf(this.#state.selected);
    const offset = selected ? this.#offsetOf(selected) : Infinity;
    this.#wasSelectedInView = offset < this.node.clientHeight && offset + selected.offsetHeight > 0;
  }

  /** Return the first step's element that is in view, if any is. */
  #firstInView() {
    return [...this.#flow.querySelectorAll(".exchange")].find((node) => this.#offsetOf(node) + node.offsetHeight > 0);
  }

  /** Return how far below the top of the pane an element is. */
  #offsetOf(node) {
    return node.getBoundingClientRect().top - this.node.getBoundingClientRect().top;
  }

  /** Select the step that was clicked, unless the click was for something in it. */
  #selectClicked({ target }) {
    const exchange = target.closest(".exchange");
    if (!exchange || target.closest("a, button, summary")) return;
    this.#wasSelectedInView = true;
    this.#onSelect(Number(exchange.dataset.id));
  }

  /** Load a window's steps and draw them, and then see whether it has to grow. */
  async #showWindow(start, end) {
    this.#start = start;
    this.#end = end;
    this.#loadsUnderWay++;
    try {
      await this.#load(this.#numbersInWindow());
    } finally {
      this.#loadsUnderWay--;
    }
    this.#drawWindow();
    requestAnimationFrame(() => this.#growNearEdge());
  }

  /** Add steps at the edge that the reader is near, and drop as many at the other if the window is full. */
  async #growNearEdge() {
    const { scrollTop, scrollHeight, clientHeight } = this.node;
    if (this.#loadsUnderWay > 0 || clientHeight === 0 || !isConnected) return;
    if (this.#end < this.#state.order.length && scrollHeight - scrollTop - clientHeight < LOAD_AHEAD_PIXELS) {
      const end = this.#end + STEPS_PER_LOAD;
      const isFarFromStart = scrollTop > 3 * LOAD_AHEAD_PIXELS;
      await this.#showWindow(isFarFromStart ? Math.max(this.#start, end - MAX_STEPS_IN_WINDOW) : this.#start, end);
    } else if (this.#start > 0 && scrollTop < LOAD_AHEAD_PIXELS) {
      const start = Math.max(0, this.#start - STEPS_PER_LOAD);
      const isFarFromEnd = scrollHeight - scrollTop - clientHeight > 3 * LOAD_AHEAD_PIXELS;
      await this.#showWindow(start, isFarFromEnd ? Math.min(this.#end, start + MAX_STEPS_IN_WINDOW) : this.#end);
    }
  }

  #numbersInWindow() {
    return this.#state.order.slice(this.#start, this.#end);
  }

  /** Fetch those of the steps that are missing, or are from before the run last changed. */
  async #load(numbers) {
    const { run } = this.#state;
    const edition = `${run.stamp} ${run.opening}`;
    const missing = numbers.filter((number) => this.#loaded.get(number)?.edition !== edition);
    for (const [whole, steps] of Map.groupBy(missing, (number) => this.#wholeSteps.has(number))) {
      for (const block of await this.#view.blocksOf(steps, { whole })) {
        const before = this.#loaded.get(block.number);
        const isSame = JSON.stringify(before?.block) === JSON.stringify(block);
        this.#loaded.set(block.number, { block, edition, version: (before?.version ?? 0) + (isSame ? 0 : 1) });
      }
    }
  }

  /** Load a step again with none of its texts cut. */
  async #showWhole(number) {
    this.#wholeSteps.add(number);
    this.#loaded.get(number).edition = null;
    await this.#showWindow(this.#start, this.#end);
  }

  /** Draw the window, if all of it is loaded, and keep what is being read where it is on the screen. */
  #drawWindow() {
    const numbers = this.#numbersInWindow();
    if (!numbers.every((number) => this.#loaded.has(number))) return;
    const anchor = this.#firstInView();
    const anchorOffset = anchor && this.#offsetOf(anchor);
    const exchanges = numbers.map((number) => this.#exchange(number));
    update(this.#flow, this.#above(), exchanges, this.#below());
    for (const card of this.#flow.querySelectorAll(".step[aria-current]")) card.removeAttribute("aria-current");
    this.#exchangeOf(this.#state.selected)?.querySelector(".step").setAttribute("aria-current", "step");
    const shift = anchor?.isConnected ? this.#offsetOf(anchor) - anchorOffset : 0;
    if (Math.abs(shift) >= 1) this.node.scrollTop += shift;
  }

  /** Build what stands before the window: the earlier turns, or a sign that there are earlier steps. */
  #above() {
    if (this.#start > 0) return h("p.dim.edge", { "data-id": "above" }, "Loading earlier steps…");
    return this.#session && markMatches(earlierTurns(this.#state.run, this.#session), this.#state.pattern);
  }

  /** Build what stands after the window: the outcome and the later turns, or a sign that there are later steps. */
  #below() {
    const { run, order, pattern } = this.#state;
    if (this.#end < order.length || run.opening) return h("p.dim.edge", { "data-id": "below" }, "Loading later steps…");
    const lastReply = this.#loaded.get(order.at(-1))?.block.reply?.text;
    const parts = [outcomeCard(run, lastReply), this.#session && laterTurns(run, this.#session)];
    return parts.map((part) => markMatches(part, pattern));
  }

  /** Return a step's element: the one on screen if nothing about it has changed, which is quicker. */
  #exchange(number) {
    const { run, tree, pattern, firstSeenAt } = this.#state;
    const { block, version } = this.#loaded.get(number);
    const step = run.steps[number - 1];
    const inside = tree.stepsInside(number);
    const badges = stepBadges(step, { isCause: run.causes.includes(number), isFirstSeen: firstSeenAt === number });
    const hasEarlierTurns = this.#session?.before.length > 0;
    const badgeTexts = toNodes(badges).map((node) => node.textContent);
    const look = [
      version,
      pattern,
      showsMarkdown(),
      hasEarlierTurns,
      inside.length,
      tree.isUnfolded(number),
      badgeTexts,
    ];
    const present = this.#exchangeOf(number);
    if (present?.dataset.look === look.join()) return present;

    const depth = Math.min(tree.depthOf(number), MAX_INDENT_LEVELS);
    const node = h(
      `.exchange.${depth > 0 ? "inside" : ""}`,
      { "data-id": number, "data-look": look.join(), style: { "--depth": depth } },
      heardMessages(block.heard ?? [], { hasEarlierTurns }),
      stepMessage(step, block, badges),
      inside.length > 0 && this.#foldButton(number, inside),
    );
    if (!OFFLINE && node.querySelector(".note.cut")) {
      node.append(button("more", "Load the rest of this step", () => this.#showWhole(number)));
    }
    return markMatches(node, pattern);
  }

  /** Build the button that shows or hides the steps inside a step. */
  #foldButton(number, inside) {
    const isUnfolded = this.#state.tree.isUnfolded(number);
    const firstModel = inside.find((step) => step.kind === "model");
    const failedCount = inside.filter((step) => step.status === "error").length;
    const who = firstModel ? `Sub-agent ${firstModel.agent ?? ""}`.trim() : "Inside it";
    const label = joinFacts(`${who}: ${formatCount(inside.length, "step")}`, failedCount && `${failedCount} failed`);
    const attributes = { "data-id": "fold", "aria-expanded": String(isUnfolded) };
    return button("subagent", label, () => this.#onFold(number, !isUnfolded), attributes);
  }

  /** Return a step's element, or null if it is outside the window. */
  #exchangeOf(number) {
    return this.#flow.querySelector(`:scope > [data-id="${number}"]`);
  }
}
