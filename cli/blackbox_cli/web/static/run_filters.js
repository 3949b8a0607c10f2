// Keeps the filters of the list of runs in step with the address, and shows each one that applies.

const FILTER_TYPING_MILLISECONDS = 300;
const RUN_FILTER_NAMES = {
  search: "Text or id",
  name: "Agent",
  outcome: "Outcome",
  since: "Started",
  session: "Session",
  user: "User",
  tag: "Tag",
};
const RUN_FILTER_CHOICES = {
  outcome: { "": "Any outcome", failed: "Failed", passed: "Passed" },
  since: { "": "Any time", "1h": "Last hour", "1d": "Last day", "7d": "Last week" },
};

/** Holds the filters' values and controls. `onChange` is told how long to wait for more typing. */
class RunFilters {
  values = {};
  #controls = {};
  #page;
  #onChange;

  constructor(page, onChange) {
    this.#page = page;
    this.#onChange = onChange;
    for (const name of Object.keys(RUN_FILTER_NAMES)) {
      // An exported page cannot filter.
      this.values[name] = OFFLINE ? "" : (page.query[name] ?? "").trim();
    }
    if (!Object.hasOwn(RUN_FILTER_CHOICES.outcome, this.values.outcome)) this.values.outcome = "";
  }

  /** Return the names of the filters that apply. */
  active() {
    return Object.keys(this.values).filter((name) => this.values[name]);
  }

  /** Build the controls. Enter in the search box calls `onSubmit`. */
  controls(onSubmit) {
    const search = this.#field("search", "Search", "Search for a run's id, or any text in it");
    search.classList.add("grow");
    search.dataset.key = "/";
    search.addEventListener("keydown", onEnter(onSubmit));
    const labelFields = ["session", "user", "tag"].map((name) => this.#field(name, capitalize(name)));
    const labelRow = h(".toolbar.label-filters", { hidden: labelFields.every((field) => !field.value) }, labelFields);
    function toggleLabelRow(event) {
      labelRow.hidden = !labelRow.hidden;
      event.currentTarget.setAttribute("aria-expanded", String(!labelRow.hidden));
    }
    return [
      search,
      this.#field("name", "Agent's exact name"),
      this.#menu("outcome"),
      this.#menu("since"),
      button("", "More filters", toggleLabelRow, { "aria-expanded": String(!labelRow.hidden) }),
      labelRow,
    ];
  }

  /** Build a button for each filter that applies, which says what it is and removes it. */
  chips() {
    return this.active().map((name) => {
      const value = this.values[name];
      const text = `${RUN_FILTER_NAMES[name]}: ${RUN_FILTER_CHOICES[name]?.[value] ?? value}`;
      const attributes = { "data-id": `filter ${name}`, title: `Remove this filter (${text})` };
      return button("filter-chip", [h("span", text), "✕"], () => this.clear([name]), attributes);
    });
  }

  /** Remove the named filters. The button that does so goes with them, so the focus moves to the list's heading. */
  clear(names) {
    for (const name of names) {
      this.#controls[name].value = "";
      this.#set(name, "", 0);
    }
    document.querySelector(".list-status").focus({ preventScroll: true });
  }

  /** Build a text field for a filter. As a search box, it is emptied by Escape. */
  #field(name, label, placeholder = label) {
    const field = h("input", { type: "search", placeholder, "aria-label": label, maxlength: 1000 });
    return this.#bind(name, field, FILTER_TYPING_MILLISECONDS);
  }

  /** Build the menu of a filter, which also offers whatever else the address asks for. */
  #menu(name) {
    const value = this.values[name];
    const choices = { ...RUN_FILTER_CHOICES[name] };
    choices[value] ??= `Since ${value}`;
    return this.#bind(name, dropdown(RUN_FILTER_NAMES[name], choices), 0);
  }

  /** Make a control show and set the named filter, and return it. */
  #bind(name, control, delay) {
    this.#controls[name] = control;
    control.value = this.values[name];
    control.addEventListener("input", () => this.#set(name, control.value.trim(), control.value ? delay : 0));
    return control;
  }

  /** Change a filter, in the address too. */
  #set(name, value, delay) {
    if (value === this.values[name]) return;
    this.values[name] = value;
    this.#page.updateQuery(this.values);
    this.#onChange(delay);
  }
}
