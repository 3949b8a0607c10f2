// Shows a run's Steps tab, keeping its transcript, timeline and detail pane on the same selected step.

// A long run is drawn this many steps at a time.
const STEP_WINDOW = 120;
const MAX_INDENT_LEVELS = 5;
const INDENT_PIXELS = 18;

/** Draws the transcript, and tracks the selected step and the value that is being followed through it. */
class StepsTab {
  #view;
  #timeline;
  #detailPane;
  #arcs = h("svg.links", { "aria-hidden": "true" });
  #cards = h(".cards");
  #followBar = h(".following", { hidden: true });
  #drawnRun = null;
  /** The number of the selected step, counted from 1, or undefined in a run with no steps. */
  #selected;
  /** The cards on screen are those of `steps.slice(windowStart, windowEnd)`. */
  #windowStart = 0;
  #windowEnd = 0;
  #followedValue = "";
  /** The numbers of the steps that hold the followed value, or null if none is followed. */
  #holders = null;

  constructor(view) {
    this.#view = view;
    const onSelect = (number) => this.#select(number);
    const onFollow = (value) => this.#follow(value);
    this.#timeline = new Timeline(onSelect);
    this.#detailPane = new DetailPane(view, { onSelect, onFollow });
    const transcript = h(".transcript", this.#followBar, h(".flow", this.#arcs, this.#cards));
    this.node = h(".steps", this.#timeline.node, h(".panes", transcript, this.#detailPane.node));
    new ResizeObserver(() => {
      if (this.#cards.isConnected) this.#drawArcs();
    }).observe(this.#cards);
  }

  /** Draw the run as it is now. The first time, take the selection and the followed value from the address. */
  async update() {
    const { run, page } = this.#view;
    const isFirstDraw = !this.#drawnRun;
    if (this.#drawnRun?.stamp !== run.stamp || this.#drawnRun?.opening !== run.opening) this.#drawCards();
    this.#drawnRun = run;
    const initialStep = parseInt(page.query.step) || run.causes[0] || run.forked_at || 1;
    await this.#select(this.#selected ?? initialStep, { scroll: isFirstDraw && "step" in page.query, byUser: false });
    if (isFirstDraw && page.query.follow) await this.#follow(page.query.follow);
  }

  /** Select a later or an earlier step. */
  moveSelection(offset) {
    this.#select(this.#selected + offset);
  }

  /** Select a step. Only a choice `byUser` goes into the address, and opens the detail pane on a narrow screen. */
  async #select(number, { scroll = true, byUser = true } = {}) {
    const { run, page } = this.#view;
    if (run.steps.length > 0) {
      this.#cardOf(this.#selected)?.removeAttribute("aria-current");
      this.#selected = clamp(number, 1, run.steps.length);
      if (byUser) page.updateQuery({ step: this.#selected });
    }
    this.#moveWindowToSelection();
    const card = this.#cardOf(this.#selected);
    card?.setAttribute("aria-current", "step");
    if (scroll) card?.scrollIntoView({ block: "nearest" });
    if (byUser) this.#detailPane.open();
    this.#drawArcs();
    this.#timeline.draw(run, this.#selected);
    if (this.#selected) await this.#detailPane.show(this.#selected, this.#followedValue);
  }

  /** Highlight a value everywhere and select the step where it first appears. An empty value stops following. */
  async #follow(value) {
    let details = [];
    if (value) details = await getJson(`runs/${this.#view.id}/details`, { holding: value.slice(0, 1000) });
    const holders = details.filter((detail) => holdsValue(detail, value)).map((detail) => detail.number);
    this.#followedValue = value;
    this.#holders = value ? holders : null;
    this.#view.page.updateQuery({ follow: value });
    this.#drawFollowBar(details);
    this.#drawCards();
    await this.#select(holders[0] ?? this.#selected, { byUser: Boolean(value) });
  }

  /** Say where the followed value was found among the searched details, or hide the bar if none is followed. */
  #drawFollowBar(details) {
    const value = this.#followedValue;
    this.#followBar.hidden = !value;
    if (!value) {
      fill(this.#followBar);
      return;
    }
    let result = " is in no step.";
    if (this.#holders.length > 0) {
      result = ` is in ${formatCount(this.#holders.length, "step")}, first in step ${this.#holders[0]}.`;
    }
    const searchedInPart = OFFLINE && details.some(hasCutSection);
    const caveat = searchedInPart && " Long texts are cut in this file, and were searched only in part.";
    fill(
      this.#followBar,
      h("span.grow", h("mark", value.slice(0, 80)), result, caveat),
      button("quiet", "Stop following", () => this.#follow(""), { "data-key": "Escape" }),
    );
  }

  /** Centre the window of cards on the selected step, unless it already holds that step. */
  #moveWindowToSelection() {
    const isOutside = this.#selected <= this.#windowStart || this.#selected > this.#windowEnd;
    if (this.#windowEnd > 0 && !isOutside) return;
    this.#windowStart = Math.max(0, (this.#selected ?? 0) - STEP_WINDOW / 2);
    this.#windowEnd = this.#windowStart + STEP_WINDOW;
    this.#drawCards();
  }

  /** Draw the cards in the window, and what stands above and below them. */
  #drawCards() {
    const steps = this.#view.run.steps.slice(this.#windowStart, this.#windowEnd);
    const cards = steps.map((step) => this.#buildCard(step));
    fill(this.#cards, this.#aboveCards(), cards, this.#belowCards());
    this.#cardOf(this.#selected)?.setAttribute("aria-current", "step");
  }

  /** Build a step's card, indented under its parent, and faded if it lacks the followed value. */
  #buildCard(step) {
    const { run } = this.#view;
    const card = stepCard(step, {
      isCause: run.causes.includes(step.number),
      followedValue: this.#followedValue,
      isFirstWithValue: this.#holders?.[0] === step.number,
    });
    card.style.marginLeft = `${Math.min(nestingDepth(run, step), MAX_INDENT_LEVELS) * INDENT_PIXELS}px`;
    card.classList.toggle("faded", this.#holders !== null && !this.#holders.includes(step.number));
    card.addEventListener("click", () => this.#select(step.number, { scroll: false }));
    return card;
  }

  /** Build the button for earlier steps, if there are any. */
  #aboveCards() {
    if (this.#windowStart === 0) return null;
    return button("more", `Show earlier steps (${formatNumber(this.#windowStart)})`, () => {
      this.#windowStart = Math.max(0, this.#windowStart - STEP_WINDOW);
      this.#drawCards();
      this.#drawArcs();
    });
  }

  /** Build the button for later steps or, after the last step, the run's outcome. */
  #belowCards() {
    const { run } = this.#view;
    const laterCount = run.steps.length - this.#windowEnd;
    if (laterCount > 0) {
      return button("more", `Show later steps (${formatNumber(laterCount)})`, () => {
        this.#windowEnd += STEP_WINDOW;
        this.#drawCards();
        this.#drawArcs();
      });
    }
    if (run.opening) return h("p.dim", "Loading the rest…");
    return outcomeCard(run, this.#followedValue);
  }

  /** Draw the arcs along the followed value, or else those around the selected step. */
  #drawArcs() {
    const { steps } = this.#view.run;
    const arcs = this.#holders ? arcsAlongValue(steps, this.#holders) : arcsAroundStep(steps, this.#selected);
    const yOfStep = (number) => this.#yOfStep(number);
    const shapes = arcs.map((arc) => arcShape(arc, yOfStep));
    fill(this.#arcs, shapes);
  }

  /** Return the y at which arcs meet a step: its card's header, or an end of the list if it is outside the window. */
  #yOfStep(number) {
    const card = this.#cardOf(number);
    if (card) return card.offsetTop + 18;
    return number <= this.#windowStart ? 0 : this.#cards.offsetHeight;
  }

  /** Return a step's card, or null if it is outside the window. */
  #cardOf(number) {
    return this.#cards.querySelector(`[data-step="${number}"]`);
  }
}

/** Count the steps that a step is nested in. */
function nestingDepth(run, step) {
  return step.parent ? 1 + nestingDepth(run, run.steps[step.parent - 1]) : 0;
}

/** Say whether a step's detail holds a whole occurrence of a value, other than in a model's parameters. */
function holdsValue(detail, value) {
  const sections = detail.sections.filter((section) => section.side !== "params");
  return sections.some(({ text }) => text.includes(value) && highlight(text, value).length > 1);
}
