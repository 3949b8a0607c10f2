// Keeps the cards of the Live and Evidence pages up to date, without ever moving a button that may be pressed.
//
// A card keeps its place and its height. When its item is settled, here or elsewhere, it says what happened where its
// buttons were. A new card goes below all the others. If a card above the pointer has to grow, the page scrolls by as
// much. So two clicks at one spot can never reach two cards.
//
// Only tidying up drops the settled cards and sorts the new ones in: on request, or when nobody is using the page.

const CARDS_SHOWN_AT_FIRST = 50;
const CARDS_SHOWN_ON_REQUEST = 100;
const MAX_OUTCOMES_ASKED = 500;
const IDLE_MILLISECONDS = 30_000;
const MIN_PATIENCE_MILLISECONDS = 4000;
const SERVER_HANGS = "The server has stopped answering.";

/** Stands for one decision, run, incident, edit or claim on the page. */
class LiveCard {
  static #count = 0;
  key = `card ${++LiveCard.#count}`;
  /** Whether the server no longer lists its item, and then what the server says became of it. */
  isSettled = false;
  outcome = null;
  /** Whether an act on this very card is under way or has succeeded, and why the last one was refused. */
  isBusy = false;
  hasActed = false;
  error = null;
  height = 0;

  constructor(list, section, item, isLate) {
    this.list = list;
    this.section = section;
    this.item = item;
    this.firstItem = item;
    this.isLate = isLate;
  }

  /** Build a button that posts what `buildBody` returns to `path`. It is off unless the page is up to date. */
  button(label, path, buildBody, { isOff = false, title } = {}) {
    const attributes = { disabled: isOff || !this.list.isCurrent, title };
    return actionButton("", label, `${this.key} ${label}`, () => this.act(path, buildBody), attributes);
  }

  /** Post an act, and bring the page up to date. A refusal is shown on the card. */
  async act(path, buildBody) {
    if (this.isBusy || this.isSettled || !this.list.isCurrent) return;
    this.isBusy = true;
    this.error = null;
    try {
      await post(path, buildBody?.());
      this.hasActed = true;
      if (this.section.draftOf) saveDraft(this.section.draftOf(this.item), null);
    } catch (error) {
      this.error = error.message;
    }
    await this.list.refresh();
    this.isBusy = false;
  }

  /** Build the card's foot, which holds its buttons or, in their place, a sentence. */
  foot(buttons, sentence) {
    return h(".card-foot", buttons, h("p", { role: "status" }, sentence && h("span", sentence)));
  }
}

/**
 * Shows a server's lists as sections of cards, under a bar that sums them up.
 *
 * A section has a `heading`, the `kind` of its cards, `itemsOf(answer)`, `idOf(item)` and `buildContent(card)`. It may
 * have `outcomeOf(item)`, which gives the [kind, id] to ask `live/outcomes` for, and `draftOf(item)`, a draft's name.
 */
class CardList {
  node = h(".page.narrow.card-list");
  /** The server's latest answer. */
  answer = null;
  #cards = [];
  /** By section, the ids of all its items, including those that have no card yet. */
  #knownIds = new Map();
  #sectionsWithMore = new Set();
  #problem = null;
  #latestRequest = 0;
  #drawnRequest = 0;
  #patience = MIN_PATIENCE_MILLISECONDS;
  #lastUsed = Date.now();
  #width = 0;

  /** `load` fetches an answer, which the other functions are given. One of another `momentOf` gets new cards. */
  constructor(page, { title, sections, load, momentOf = () => null, summarize, buildIntro, buildEmpty }) {
    Object.assign(this, { page, title, sections, load, momentOf, summarize, buildIntro, buildEmpty });
  }

  /** Whether what is shown is what the server has, so that it can be acted on. */
  get isCurrent() {
    return isConnected && this.#problem === null;
  }

  /** Show the page, and refresh it at intervals until the user leaves. */
  async show(milliseconds) {
    this.answer = await this.load();
    this.page.show(this.title, this.node);
    this.tidy();
    this.page.onConnectionChange = () => this.draw();
    for (const type of ["pointermove", "pointerdown", "keydown"]) {
      this.node.addEventListener(type, () => (this.#lastUsed = Date.now()));
    }
    const resizing = new ResizeObserver(() => {
      if (this.node.clientWidth !== this.#width) requestAnimationFrame(() => this.#redraw());
    });
    resizing.observe(this.node);
    poll(this.page, milliseconds, async () => {
      await this.refresh();
      if (this.#isIdle() && this.#isUntidy()) this.tidy({ keepErrors: true });
    });
  }

  /** Fetch and show how things stand. */
  async refresh() {
    const requestNumber = ++this.#latestRequest;
    const started = Date.now();
    const watchdog = setTimeout(() => setConnection(SERVER_HANGS), this.#patience);
    try {
      const answer = await this.load();
      const outcomes = await this.#loadOutcomes(answer);
      // A large project may always take long, which is no hang.
      this.#patience = clamp(3 * (Date.now() - started), MIN_PATIENCE_MILLISECONDS, 2 * this.#patience);
      if (requestNumber < this.#drawnRequest) return;
      this.#drawnRequest = requestNumber;
      this.#problem = null;
      const isSameMoment = this.momentOf(answer) === this.momentOf(this.answer);
      this.answer = answer;
      if (!isSameMoment) {
        this.#cards = [];
        this.tidy();
      }
      for (const section of this.sections) this.#takeItems(section, outcomes);
    } catch (error) {
      this.#problem = error.message;
    } finally {
      clearTimeout(watchdog);
    }
    this.draw();
  }

  /** Drop the settled cards, and put the others in their sections and in the server's order. */
  tidy({ keepErrors = false } = {}) {
    const earlier = this.#cards;
    this.#cards = [];
    this.#sectionsWithMore.clear();
    for (const section of this.sections) {
      const items = section.itemsOf(this.answer);
      const own = earlier.filter((card) => card.section === section);
      const open = new Map(own.filter((card) => !card.isSettled).map((card) => [section.idOf(card.item), card]));
      this.#knownIds.set(section, new Set(items.map(section.idOf)));
      if (keepErrors) this.#cards.push(...own.filter((card) => card.isSettled && card.error));
      const count = readDraft(this.#countName(section), CARDS_SHOWN_AT_FIRST);
      for (const item of items.filter((one, index) => index < count || open.has(section.idOf(one)))) {
        const card = open.get(section.idOf(item)) ?? new LiveCard(this, section, item, false);
        this.#cards.push(Object.assign(card, { item, hasActed: false }));
      }
    }
    for (const card of this.#cards) Object.assign(card, { isLate: false, height: 0 });
    this.node.style.minHeight = "";
    this.#lastUsed = Date.now();
    this.#redraw();
  }

  /** Draw the cards as they are now, with the buttons that the user is nearest to staying where they are. */
  draw() {
    const anchor = this.#findAnchor();
    const top = anchor?.getBoundingClientRect().top;
    this.#redraw();
    if (!anchor?.isConnected) return;
    const shift = anchor.getBoundingClientRect().top - top;
    if (Math.abs(shift) < 1) return;
    const main = this.node.parentElement;
    const scrollTop = main.scrollTop + shift;
    this.node.style.minHeight = `${scrollTop + main.clientHeight}px`; // a short page has no room to scroll
    main.scrollTop = scrollTop;
  }

  /** Ask what became of the cards whose items an answer no longer lists. */
  async #loadOutcomes(answer) {
    const asked = this.sections
      .filter((section) => section.outcomeOf)
      .flatMap((section) => {
        const listed = new Set(section.itemsOf(answer).map(section.idOf));
        const gone = this.#cards.filter((card) => card.section === section && !listed.has(section.idOf(card.item)));
        return gone.map((card) => section.outcomeOf(card.item));
      });
    if (asked.length === 0) return {};
    const query = {};
    for (const [kind, id] of asked.slice(-MAX_OUTCOMES_ASKED)) (query[kind] ??= []).push(id);
    return getJson("live/outcomes", query);
  }

  /** Give a section's cards their items, settle those that have none, and add a card for each new item. */
  #takeItems(section, outcomes) {
    const items = new Map(section.itemsOf(this.answer).map((item) => [section.idOf(item), item]));
    for (const card of this.#cards.filter((one) => one.section === section)) {
      const item = items.get(section.idOf(card.item));
      card.isSettled ||= !item;
      if (!card.isSettled) card.item = item;
      if (card.isSettled) card.outcome = outcomes[section.outcomeOf?.(card.item)[1]] ?? card.outcome;
    }
    const known = this.#knownIds.get(section);
    const isLate = this.#hasAnythingBelow(section);
    for (const [id, item] of items) {
      if (!known.has(id)) this.#cards.push(new LiveCard(this, section, item, isLate));
    }
    this.#knownIds.set(section, new Set(items.keys()));
  }

  /** Say whether a card added to this section would push another down. */
  #hasAnythingBelow(section) {
    const place = this.sections.indexOf(section);
    const isBelow = (card) => card.isLate || this.sections.indexOf(card.section) > place;
    return this.#sectionsWithMore.has(section) || this.#cards.some(isBelow);
  }

  /** Say whether tidying up would change anything. */
  #isUntidy() {
    return this.#cards.some((card) => card.isSettled || card.isLate || card.hasActed);
  }

  /** Say whether nobody can be about to press a button. A finger, unlike a mouse, gives no warning. */
  #isIdle() {
    const isInUse = this.node.matches(":hover, :focus-within") || this.#cards.some((card) => card.isBusy);
    if (isInUse || !this.isCurrent || matchMedia("(hover: none)").matches) this.#lastUsed = Date.now();
    return Date.now() - this.#lastUsed > IDLE_MILLISECONDS;
  }

  /** Return the foot of the card under the pointer or with the focus or, on a touch screen, the first in view. */
  #findAnchor() {
    if (matchMedia("(hover: none)").matches) {
      return [...this.node.querySelectorAll(".card-foot")].find((foot) => foot.getBoundingClientRect().top > 0);
    }
    const card = this.node.querySelector(".card:hover") ?? this.node.querySelector(".card:focus-within");
    return card?.querySelector(".card-foot");
  }

  /** Draw everything, and note each card's height so that it never shrinks. */
  #redraw() {
    if (this.page.closed) return;
    if (this.node.clientWidth !== this.#width) {
      for (const card of this.#cards) card.height = 0;
    }
    const late = this.#cards.filter((card) => card.isLate);
    update(
      this.node,
      this.#buildBar(late.filter((card) => !card.isSettled)),
      this.buildIntro?.(this.answer),
      this.sections.map((section) => this.#buildSection(section)),
      late.length > 0 && h("h2", { "data-id": "late" }, "New since you opened this page"),
      late.map((card) => this.#buildCard(card)),
      this.#cards.length === 0 && this.isCurrent && this.buildEmpty(this.answer),
      isConnected && this.#problem && h("p.card-problem", { role: "alert" }, prose(this.#problem)),
    );
    this.#width = this.node.clientWidth;
    const nodes = new Map([...this.node.children].map((node) => [node.dataset.id, node]));
    for (const card of this.#cards) {
      const node = nodes.get(card.key);
      if (!node.querySelector("details[open]")) card.height = node.getBoundingClientRect().height;
    }
  }

  /** Build the bar that stays in view, with the button that tidies up and goes to the first of the new cards. */
  #buildBar(newCards) {
    const lateCount = newCards.length;
    const tidyUp = () => {
      this.tidy();
      const first = this.#cards.find((card) => newCards.includes(card));
      if (first) this.node.querySelector(`[data-id="${first.key}"]`).scrollIntoView({ block: "nearest" });
    };
    const label = lateCount > 0 ? `Show ${lateCount} new` : "Tidy up";
    const title = "Drop the settled cards, and sort the new ones in";
    const summary = this.isCurrent ? this.summarize(this.answer) : "Disconnected, so nothing can be done from here";
    return h(
      "header.card-bar",
      h("h1", this.title),
      this.#isUntidy() && button(lateCount > 0 ? "primary" : "", label, tidyUp, { "data-id": "tidy", title }),
      h("p.dim", { role: "status" }, summary),
    );
  }

  /** Build a section's heading and cards, or nothing if it has none. */
  #buildSection(section) {
    const cards = this.#cards.filter((card) => card.section === section && !card.isLate);
    if (cards.length === 0) return null;
    const heading = (!this.isCurrent && section.headingWhenDisconnected) || section.heading;
    return [
      h("h2", { "data-id": section.heading }, heading),
      cards.map((card) => this.#buildCard(card)),
      this.#buildMoreButton(section),
    ];
  }

  /** Build a card that is at least as high as it has been. */
  #buildCard(card) {
    const attributes = { "data-id": card.key, style: { "min-height": `${card.height}px` } };
    return h(
      `section.card.${card.isSettled ? "settled" : card.section.kind}`,
      attributes,
      card.section.buildContent(card),
      card.error && h("p.error.text", { role: "alert" }, prose(card.error)),
    );
  }

  /** Build the button for a section's items that have no card yet. Once it is there, it keeps its place. */
  #buildMoreButton(section) {
    const open = this.#cards.filter((card) => card.section === section && !card.isSettled);
    const shownIds = new Set(open.map((card) => section.idOf(card.item)));
    const rest = section.itemsOf(this.answer).filter((item) => !shownIds.has(section.idOf(item)));
    if (rest.length > 0) this.#sectionsWithMore.add(section);
    if (!this.#sectionsWithMore.has(section)) return null;
    const next = rest.slice(0, CARDS_SHOWN_ON_REQUEST);
    const showNext = () => {
      this.#cards.push(...next.map((item) => new LiveCard(this, section, item, false)));
      saveDraft(this.#countName(section), Math.max(open.length + next.length, CARDS_SHOWN_AT_FIRST));
      this.#redraw();
    };
    const left = rest.length > next.length ? ` of ${formatNumber(rest.length)}` : "";
    const label = rest.length > 0 ? `Show ${next.length} more${left}` : "That is all";
    return button("more", label, showNext, { "data-id": `more ${section.heading}`, disabled: rest.length === 0 });
  }

  /** Name the draft that holds how many of a section's cards the user has asked for. */
  #countName(section) {
    return `${this.title}.${section.kind}.count`;
  }
}
