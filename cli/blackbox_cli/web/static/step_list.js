// Lists a run's steps beside the conversation. Only the rows in view exist, so that a long run scrolls smoothly.

const STEP_ROW_HEIGHT = 44;
const SPARE_STEP_ROWS = 12;
const MAX_INDENT_LEVELS = 5;
// The labels of a step's lines, from the one that says most about it.
const PREVIEWED_LINES = ["error", "says", "calls", "input", "result"];

/** Draws the rows and the arcs between them, and reports the user's choice of a step. */
class StepList {
  #rows = h(".rows", { role: "presentation" });
  #arcs = h("svg.links", { "aria-hidden": "true" });
  #onSelect;
  #onFold;
  /** What is shown: { run, tree, selected, holders, arcs }, where `holders` are the steps that a search found. */
  #state = null;

  constructor({ onSelect, onFold }) {
    this.#onSelect = onSelect;
    this.#onFold = onFold;
    const attributes = { role: "listbox", tabindex: 0, "aria-label": "Steps", onkeydown: (key) => this.#press(key) };
    this.node = h(".step-list", attributes, this.#arcs, this.#rows);
    this.node.addEventListener("scroll", () => this.#drawRows(), { passive: true });
    new ResizeObserver(() => requestAnimationFrame(() => this.revealSelected())).observe(this.node);
  }

  /** Draw the list in a new state. */
  draw(state) {
    this.#state = state;
    const height = `${state.tree.order.length * STEP_ROW_HEIGHT}px`;
    this.#rows.style.height = height;
    this.#arcs.style.height = height;
    const yOfStep = (number) => (state.tree.placeOf(number) + 0.5) * STEP_ROW_HEIGHT;
    const apart = state.arcs.filter(({ source, user }) => yOfStep(source) !== yOfStep(user));
    fill(
      this.#arcs,
      apart.map((arc) => arcShape(arc, yOfStep)),
    );
    this.#drawRows();
  }

  /** Scroll just enough to show the selected step. */
  revealSelected() {
    if (!this.#state?.selected) return;
    const top = this.#state.tree.placeOf(this.#state.selected) * STEP_ROW_HEIGHT;
    this.node.scrollTop = clamp(this.node.scrollTop, top + STEP_ROW_HEIGHT - this.node.clientHeight, top);
    this.#drawRows();
  }

  /** Draw the rows in view, and the selected one, to which a screen reader is pointed. */
  #drawRows() {
    if (!this.#state?.selected) return;
    const { tree, selected } = this.#state;
    const start = Math.max(0, Math.floor(this.node.scrollTop / STEP_ROW_HEIGHT) - SPARE_STEP_ROWS);
    const end = start + Math.ceil(this.node.clientHeight / STEP_ROW_HEIGHT) + 2 * SPARE_STEP_ROWS;
    const numbers = unique([...tree.order.slice(start, end), selected]);
    numbers.sort((first, second) => tree.placeOf(first) - tree.placeOf(second));
    update(
      this.#rows,
      numbers.map((number) => this.#row(number)),
    );
    this.node.setAttribute("aria-activedescendant", `step-${selected}`);
  }

  /** Build a step's row. */
  #row(number) {
    const { run, tree, selected, holders } = this.#state;
    const step = run.steps[number - 1];
    const attributes = {
      id: `step-${number}`,
      "data-id": number,
      role: "option",
      "aria-selected": String(number === selected),
      "aria-posinset": tree.placeOf(number) + 1,
      "aria-setsize": tree.order.length,
      style: {
        top: `${tree.placeOf(number) * STEP_ROW_HEIGHT}px`,
        "--depth": Math.min(tree.depthOf(number), MAX_INDENT_LEVELS),
      },
      onclick: () => this.#onSelect(number),
    };
    const { className } = SPEAKERS[roleOfStep(step)];
    const searchResult = holders?.has(number) ? "found" : "faded";
    return h(
      `.step-row.${className}.${holders ? searchResult : ""}`,
      attributes,
      h(".heading", h("span.index", number), h("strong", stepRowName(step)), this.#rowBadges(step)),
      h(".preview", stepPreview(step)),
    );
  }

  /** Build the badges of a row, and the count of the steps inside it, which folds and unfolds them. */
  #rowBadges({ number, status }) {
    const { run, tree } = this.#state;
    const insideCount = tree.stepsInside(number).length;
    const toggle = (event) => {
      event.stopPropagation();
      this.#onFold(number, !tree.isUnfolded(number));
    };
    return [
      run.causes.includes(number) && badge("cause", "bad"),
      status === "error" && badge("error", "bad"),
      insideCount > 0 && h("span.badge", { onclick: toggle }, `${tree.isUnfolded(number) ? "▾" : "▸"} ${insideCount}`),
    ];
  }

  /** Move through the list, or fold and unfold, by the arrow keys. */
  #press(event) {
    const { tree, selected } = this.#state;
    if (!selected || event.altKey || event.metaKey) return;
    const place = tree.placeOf(selected);
    const places = { ArrowDown: place + 1, ArrowUp: place - 1, Home: 0, End: Infinity };
    if (event.key in places) {
      this.#onSelect(tree.order[clamp(places[event.key], 0, tree.order.length - 1)], { byKey: true });
    } else if (event.key === "ArrowRight" || event.key === "ArrowLeft") {
      this.#onFold(selected, event.key === "ArrowRight");
    } else if (event.key === "Enter") {
      this.#onSelect(selected);
    } else {
      return;
    }
    event.preventDefault();
  }
}

/** Name a step by its tool, or else by who speaks in it. */
function stepRowName({ kind, name, agent }) {
  if (kind === "model") return agent ?? "Agent";
  if (kind === "user") return agent ?? "User";
  return name;
}

/** Return the one line that says most about a step. */
function stepPreview({ lines }) {
  const textsOf = (wanted) => lines.filter(([label, text]) => label === wanted && text.trim()).map(([, text]) => text);
  return PREVIEWED_LINES.map((label) => textsOf(label).join(", ")).find(Boolean) ?? "";
}
