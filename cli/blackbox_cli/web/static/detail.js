// Shows the selected step in full, beside the transcript.

const MAX_USERS_SHOWN = 20;
const MAX_JSON_CHARACTERS = 500_000;
const DIFF_LINE_CLASSES = { "+": "added", "-": "removed", "@": "dim" };

/** Draws one step as readable text, as JSON or in the editor. */
class DetailPane {
  node = h("aside.detail", { "aria-label": "The chosen step" });
  #view;
  #onSelect;
  #onFollow;
  /** A key for what is drawn or being loaded, so that a reload that changes nothing leaves the pane alone. */
  #shownState = null;
  /** The number of the step in the editor, which a reload must not replace. */
  #editedStep = null;

  constructor(view, { onSelect, onFollow }) {
    this.#view = view;
    this.#onSelect = onSelect;
    this.#onFollow = onFollow;
  }

  /** Bring the pane up on a narrow screen. On a wide one it is always there. */
  open() {
    this.node.classList.add("open");
  }

  /** Load and draw a step. With `whole`, it has its earlier messages too, and no text is cut. */
  async show(number, followedValue, { whole = false } = {}) {
    const { run } = this.#view;
    const step = run.steps[number - 1];
    const state = [number, followedValue, whole, step.status, run.opening].join();
    if (this.#shownState === state || this.#editedStep === number) return;
    this.#shownState = state;
    this.#editedStep = null;
    if (run.opening) {
      fill(this.node, h("p.dim", "Loading…"));
      return;
    }
    const detail = await getJson(`runs/${run.id}/details/${number}`, { whole: whole || null });
    if (this.#shownState === state) this.#draw(step, detail, followedValue);
  }

  /** Draw the header, the step's links to other steps, and its texts. */
  #draw(step, detail, followedValue) {
    const followTyped = () => this.#onFollow(followInput.value.trim());
    const followInput = h("input.grow", {
      placeholder: "Follow a value: select or type it",
      "aria-label": "Value to follow",
      "data-key": "/",
      onkeydown: onEnter(followTyped),
    });
    const followToolbar = h(".toolbar", followInput, button("", "Follow", followTyped));

    const content = this.#content(step, detail, followedValue);
    content.addEventListener("mouseup", () => {
      followInput.value = getSelection().toString().trim() || followInput.value;
    });

    this.node.classList.remove("editing");
    fill(
      this.node,
      this.#header(step, detail, content, followedValue),
      h(".sources", this.#relatedSteps(step, detail), followToolbar),
      content,
    );
  }

  /** Build the step's title, and the buttons that put the editor or the JSON in place of `content`. */
  #header(step, detail, content, followedValue) {
    const title = h("h2", h("span.dim", `Step ${step.number} `), step.name);
    const serverButtons = !OFFLINE && [
      button("", "Edit and fork", () => this.#showEditor(step, content, followedValue), { "data-key": "e" }),
      button("quiet", "JSON", () => this.#showJson(step, content, followedValue)),
    ];
    const closeButton = button("quiet.close", "✕", () => this.node.classList.remove("open"), { "aria-label": "Close" });
    return h("header", h(".grow", title, h("p.dim", stepDetailFacts(step, detail))), serverButtons, closeButton);
  }

  /** Build the step's texts, with a button for whatever was left out of them. */
  #content(step, detail, followedValue) {
    const canShowMore = !OFFLINE && (detail.earlier > 0 || hasCutSection(detail));
    const showWhole = () => this.show(step.number, followedValue, { whole: true });
    return h(
      ".content",
      detail.earlier > 0 && h("p.dim", `After ${formatCount(detail.earlier, "earlier message")}.`),
      detail.sections.map((section) => detailSection(section, followedValue)),
      canShowMore && button("more", "Show all of it", showWhole),
    );
  }

  /** List the steps that this one uses, with the values that it took from each, and the steps that use it. */
  #relatedSteps(step, detail) {
    const valueButton = (value) => button("chip", value, () => this.#onFollow(value), { title: "Follow this value" });
    const sources = detail.uses.map((use) => h(".chips", this.#stepButton(use.step), use.values.map(valueButton)));
    const users = stepsThatUse(this.#view.run.steps, step.number).slice(0, MAX_USERS_SHOWN);
    return definitionList([
      ["Uses", sources.length > 0 && sources],
      ["Used by", chipRow(users, (user) => this.#stepButton(user.number))],
    ]);
  }

  /** Build a button that selects another step. */
  #stepButton(number) {
    const { name } = this.#view.run.steps[number - 1];
    return button("link", `${number} ${name}`, () => this.#onSelect(number));
  }

  /** Put the editor in place of the step's texts. */
  async #showEditor(step, content, followedValue) {
    const editor = await stepEditor(this.#view, step, () => {
      this.#editedStep = null;
      this.#redraw(step, followedValue);
    });
    this.#editedStep = step.number;
    fill(content, editor);
    this.node.classList.add("open", "editing");
    editor.querySelector("textarea").focus();
  }

  /** Put the step's JSON in place of its texts. It is never parsed, which would round large numbers. */
  async #showJson(step, content, followedValue) {
    const response = await request("GET", `runs/${this.#view.id}/steps/${step.number}`, { indent: true });
    let json = await response.text();
    if (json.length > MAX_JSON_CHARACTERS) json = `${json.slice(0, MAX_JSON_CHARACTERS)}…`;
    const backButton = button("link", "Back to the readable view", () => this.#redraw(step, followedValue));
    fill(content, backButton, h("pre", json));
  }

  /** Show a step again although it has not changed. */
  #redraw(step, followedValue) {
    this.#shownState = null;
    this.show(step.number, followedValue);
  }
}

/** Say whether the server shortened any text of a step's detail. */
function hasCutSection(detail) {
  return detail.sections.some((section) => section.cut);
}

/** Write a step's kind, effect, source, time, tokens, cost and attempts. */
function stepDetailFacts(step, detail) {
  const effect = detail.effect_basis === "guessed" ? `${step.effect} (guessed)` : `${step.effect}`;
  return joinFacts(
    step.kind,
    detail.effect_basis && effect,
    step.source,
    formatDuration(step.seconds),
    step.tokens && `${formatNumber(detail.input_tokens)} → ${formatNumber(detail.output_tokens)} tokens`,
    step.kind === "model" && formatDollars(step.cost),
    detail.attempts > 1 && `${detail.attempts} attempts`,
  );
}

/** Build one foldable text of a step, such as a message, a result or the diff of a file. */
function detailSection({ side, title, text }, followedValue) {
  const body = side === "file" ? diffLines(text) : highlight(text, followedValue);
  return h(`details.section.${side}`, { open: side !== "params" }, h("summary", title), h("pre", body));
}

/** Colour the lines of a unified diff. */
function diffLines(diff) {
  return diff.split("\n").map((line) => h(`span.${DIFF_LINE_CLASSES[line[0]] ?? ""}`, `${line}\n`));
}
