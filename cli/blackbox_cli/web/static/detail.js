// Shows the selected step in full, beside the conversation. The address names the view of it, as `pane`.

const MAX_USERS_SHOWN = 20;
const MAX_JSON_CHARACTERS = 500_000;
const DETAIL_PANES = {
  step: { title: "Step" },
  seen: { title: "What the model saw", key: "s" },
  json: { title: "JSON" },
  edit: { title: "Edit and fork", key: "e" },
};

/** Draws one step as readable text, against other requests, as JSON or in the editor. */
class DetailPane {
  node = h("aside.detail", { "aria-label": "The chosen step" });
  #view;
  #onSelect;
  #onFollow;
  #onOpen;
  #number = null;
  #pattern = null;
  /** The step for which the user has asked to see earlier messages too, and no text cut. */
  #wholeStep = null;
  /** A key for what is drawn or being loaded, so that a reload that changes nothing leaves the pane alone. */
  #shownState = null;

  constructor(view, { onSelect, onFollow, onOpen }) {
    this.#view = view;
    this.#onSelect = onSelect;
    this.#onFollow = onFollow;
    this.#onOpen = onOpen;
  }

  /** Load and draw a step, with the matches of a pattern marked. */
  async show(number, pattern) {
    const { page, run, findings } = this.#view;
    const isAnotherStep = this.#number !== null && this.#number !== number;
    if (isAnotherStep && page.query.pane === "edit") page.updateQuery({ pane: null });
    this.#number = number;
    this.#pattern = pattern;
    const step = run.steps[number - 1];
    const pane = this.#panesFor(step).includes(page.query.pane) ? page.query.pane : "step";
    const context = pane === "edit" ? [] : [pattern, this.#wholeStep, run.stamp, run.opening, Boolean(findings)];
    const state = [number, pane, ...context].join();
    if (state === this.#shownState) return;
    this.#shownState = state;
    try {
      const [detail, content] = await this.#load(step, pane);
      if (state === this.#shownState) this.#draw(step, pane, detail, content);
    } catch (error) {
      this.#shownState = null;
      throw error;
    }
  }

  /** Put a text that the user has selected into the box from which it can be followed. */
  offerToFollow(text) {
    const input = this.node.querySelector(".follow input");
    if (input && text && document.activeElement !== input) input.value = text;
  }

  /** List the views that a step has. */
  #panesFor(step) {
    const hasSeen = step.kind === "model" && isAvailable(`runs/${this.#view.id}/seen/${step.number}/previous`);
    return ["step", hasSeen && "seen", !OFFLINE && "json", !OFFLINE && "edit"].filter(Boolean);
  }

  /** Switch to another view of the step. */
  async #openPane(pane) {
    this.#view.page.updateQuery({ step: this.#number, pane: pane === "step" ? null : pane });
    this.#onOpen(true);
    await this.show(this.#number, this.#pattern);
    if (pane === "edit") this.node.querySelector("textarea")?.focus();
  }

  /** Return the step's detail, and the content of the chosen view. */
  async #load(step, pane) {
    const view = this.#view;
    const detail = await view.detailOf(step.number, { whole: this.#wholeStep === step.number });
    if (pane === "edit") return [detail, await stepEditor(view, step, () => this.#openPane("step"))];
    if (pane === "seen") return [detail, await modelSawView(view, step, this.#onSelect)];
    if (pane === "json") return [detail, await stepJson(view.id, step.number)];
    return [detail, this.#readableView(step, detail)];
  }

  /** Draw the header, the buttons for the views, and the content. */
  #draw(step, pane, detail, content) {
    const contentId = `${pane} ${step.number}`;
    const present = this.node.querySelector(".content");
    if (present?.dataset.id !== contentId) this.node.scrollTop = 0;
    const paneButtons = this.#panesFor(step).map((name) => {
      const { title, key } = DETAIL_PANES[name];
      return button("toggle", title, () => this.#openPane(name), {
        "aria-pressed": String(name === pane),
        "data-key": key,
      });
    });
    const title = h("h2", h("span.dim", `Step ${step.number} `), step.name);
    this.node.classList.toggle("editing", pane === "edit");
    update(
      this.node,
      h("header", title, h("p.dim", stepDetailFacts(step, detail)), h(".chips.pane-choice", paneButtons)),
      markMatches(
        h(".content", { "data-id": contentId, "data-keep": pane === "edit" && contentId }, content),
        this.#pattern,
      ),
    );
  }

  /** Build the step's output, then where it came from and went, and then its input. */
  #readableView(step, detail) {
    const isInput = ({ side }) => side === "input" || side === "params";
    const canShowMore = !OFFLINE && (detail.earlier > 0 || detail.sections.some((section) => section.cut));
    const showWhole = () => {
      this.#wholeStep = step.number;
      return this.show(step.number, this.#pattern);
    };
    return [
      detail.sections.filter((section) => !isInput(section)).map(detailSection),
      causeAtStep(this.#view, step.number),
      h(".sources", this.#relatedSteps(step, detail), this.#followToolbar()),
      detail.earlier > 0 && h("p.dim", `After ${formatCount(detail.earlier, "earlier message")}:`),
      detail.sections.filter(isInput).map(detailSection),
      canShowMore && button("more", "Show all of it", showWhole),
    ];
  }

  /** Build the box in which a value is typed, or into which it is selected, to follow it. */
  #followToolbar() {
    const follow = () => this.#onFollow(this.node.querySelector(".follow input").value.trim());
    const attributes = { placeholder: "A value: select or type it", "aria-label": "Value to follow", "data-key": "f" };
    return h(
      ".toolbar.follow",
      withDraft(`follow.${this.#view.id}`, h("input.grow", { ...attributes, onkeydown: onEnter(follow) })),
      button("", "Follow", follow),
    );
  }

  /** List the step's lines of source, the steps that it uses with the values that it took, and those that use it. */
  #relatedSteps(step, detail) {
    const valueButton = (value) => button("chip", value, () => this.#onFollow(value), { title: "Follow this value" });
    const sources = detail.uses.map((use) => h(".chips", this.#stepButton(use.step), use.values.map(valueButton)));
    const users = stepsThatUse(this.#view.run.steps, step.number).slice(0, MAX_USERS_SHOWN);
    return definitionList([
      ["Called at", detail.called_at && siteLink(this.#view, detail.called_at)],
      ["Defined at", detail.defined_at && siteLink(this.#view, detail.defined_at)],
      ["Uses", sources.length > 0 && sources],
      ["Used by", chipRow(users, (user) => this.#stepButton(user.number))],
    ]);
  }

  /** Build a button that selects another step. */
  #stepButton(number) {
    const { name } = this.#view.run.steps[number - 1];
    return button("link", `${number} ${name}`, () => this.#onSelect(number));
  }
}

/** Build a step's JSON. It is never parsed, which would round large numbers. */
async function stepJson(runId, number) {
  const response = await request("GET", `runs/${runId}/steps/${number}`, { indent: true });
  return h("pre.recorded", truncate(await response.text(), MAX_JSON_CHARACTERS));
}

/** Write a step's kind, effect, source, time, tokens, cost and attempts, as far as they are known. */
function stepDetailFacts(step, detail) {
  const effect = detail.effect_basis === "guessed" ? `${step.effect} (guessed)` : `${step.effect}`;
  return joinFacts(
    step.kind !== step.name && step.kind,
    detail.effect_basis && effect,
    step.source !== "live" && step.source,
    step.source !== "recorded" && formatDuration(step.seconds),
    step.tokens && `${formatNumber(detail.input_tokens)} → ${formatNumber(detail.output_tokens)} tokens`,
    step.tokens && formatDollars(step.cost),
    detail.attempts > 1 && `${detail.attempts} attempts`,
  );
}

/** Build one foldable text of a step, such as a message, a result or the diff of a file. */
function detailSection({ side, title, text }) {
  const body = side === "file" ? h("pre.diff.recorded", diffLines(text)) : h("pre.recorded", text);
  return h(`details.section.${side}`, { open: side !== "params" }, h("summary", title), body);
}
