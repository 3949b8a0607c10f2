// Builds and reads the Options form, whose values go with every job that is started on a run.
//
// The limits guard money, so they hold for every run of the store, in every tab. The other options belong to one run
// and its forks, and end with the tab.

// `name` is the API's option, and `parse` turns the typed text into its value, or throws. One with `choices` is a
// <select>. `danger` returns the warning that stays on screen while the option lets a job act for real.
const JOB_OPTION_FIELDS = [
  { name: "max_cost", label: "Spend at most ($)", placeholder: "no limit", isLimit: true, parse: parseDollarLimit },
  { name: "max_calls", label: "Model calls at most", placeholder: "", isLimit: true, parse: parseCallLimit },
  { name: "contains", label: "Passes if the output contains", placeholder: "by default, the run's own check" },
  { name: "check", label: "Another check", placeholder: "module:function, a command, or judge: …" },
  { name: "stubs", label: "Results for held tools", placeholder: '{"send_email": "sent"}', parse: parseStubs },
  {
    name: "allow",
    label: "Write tools that may really run",
    placeholder: "names, with commas",
    parse: (text) => text.split(/[,\s]+/).filter(Boolean),
    danger: (text) => `${text} may really run.`,
  },
  {
    name: "sandbox",
    label: "Sandbox",
    choices: { "": "The strongest that works", yes: "Insist, with no host but the model's", no: "None" },
    parse: (text) => text === "yes",
    danger: (text) => text === "no" && "Jobs run with no sandbox.",
  },
  {
    name: "as_recorded",
    label: "Source to run",
    choices: { "": "Whichever fits the job", yes: "As it was recorded", no: "Today's" },
    parse: (text) => text === "yes",
  },
  { name: "agent", label: "Agent", placeholder: "module:function, if it moved" },
  { name: "model", label: "Model that carries it on", placeholder: "the recorded one", importedOnly: true },
  { name: "tools", label: "Code of its tools", placeholder: "a module's name", importedOnly: true },
  {
    name: "simulate_user",
    label: "The user's later turns",
    choices: { "": "Stop there", yes: "The model plays the user" },
    parse: () => true,
    importedOnly: true,
  },
];

/** The form of the run that was opened last, which a message's link to a field opens. */
let latestJobOptions = null;

/** Read an amount of dollars. Anything doubtful, such as "1,50", is refused: a guess could spend too much. */
function parseDollarLimit(text) {
  const [, amount] = text.trim().match(/^\$?(\d{1,9}(?:\.\d*)?|\.\d+)$/) ?? [];
  if (amount === undefined) throw new Error("Give dollars, such as 0.50, or leave it empty.");
  return Number(amount);
}

/** Read a number of model calls. */
function parseCallLimit(text) {
  if (!/^\d{1,9}$/.test(text.trim())) throw new Error("Give a whole number, such as 200, or leave it empty.");
  return Number(text);
}

/** Read the results for held tools, keeping their numbers as they were typed. */
function parseStubs(text) {
  const stubs = new RawJson(text, "This");
  if (!text.trim().startsWith("{")) throw new Error('Give each result by its tool, as in {"send_email": "sent"}.');
  return stubs;
}

/** Return the limits that were set for the store, for a page that has no Options, or throw if one is not valid. */
function savedLimits() {
  const limits = {};
  for (const { name, label, parse } of JOB_OPTION_FIELDS.filter((field) => field.isLimit)) {
    const { value, problem } = readJobOption({ input: { value: loadLimit(name) ?? "" }, parse });
    if (problem) throw new Error(`Nothing was started, because “${label}” in a run's Options is not valid. ${problem}`);
    limits[name] = value;
  }
  return limits;
}

/** Return the id under which a run's options are kept. A fork shares its parent's, on which its change is proved. */
function optionsOwner(run) {
  const ownerOf = (id) => readDraft(`options-owner.${id}`, null);
  const owner = ownerOf(run.id) ?? ownerOf(run.parent) ?? run.parent ?? run.id;
  saveDraft(`options-owner.${run.id}`, owner);
  if (run.parent && !ownerOf(run.parent)) saveDraft(`options-owner.${run.parent}`, owner);
  return owner;
}

/** Holds a run's Options form, the warning about dangerous options, and every label that repeats the limits. */
class JobOptions {
  #fields;
  #form;
  #owner;
  #warning = h(".options-warning", { role: "status" });

  constructor(run) {
    this.#owner = optionsOwner(run);
    const applicable = JOB_OPTION_FIELDS.filter((field) => run.imported || !field.importedOnly);
    this.#fields = applicable.map((field) => this.#buildField(field));
    const attributes = { role: "group", "aria-label": "Options", onkeydown: (event) => this.#closeOnEscape(event) };
    this.#form = h(
      ".options.card",
      attributes,
      this.#fields.map((field) => field.node),
      h("p.dim", "The limits hold for each job, on every run of this store. The rest is for this run and its forks."),
    );
    this.#form.hidden = OFFLINE || !readDraft(`options.${this.#owner}.open`, false);
    this.node = h(".options-area", this.#form, this.#warning);
    latestJobOptions = this;
    this.refresh();
  }

  /** Say whether the form is shown. */
  get isOpen() {
    return !this.#form.hidden;
  }

  /** Show the form, with the focus in the named field if there is one. */
  show(name) {
    this.#setOpen(true);
    this.#field(name)?.input.focus();
  }

  /** Show the form if it is hidden, and hide it otherwise. */
  toggle() {
    this.#setOpen(!this.isOpen);
  }

  /** Say whether the form is on screen, open or not, and has this field. */
  offers(name) {
    return this.node.isConnected && this.#field(name) !== undefined;
  }

  /** Return what is typed into a field. */
  textOf(name) {
    return this.#field(name).input.value;
  }

  /** Empty a field. */
  clear(name) {
    const { input } = this.#field(name);
    input.value = "";
    input.dispatchEvent(new Event("input"));
  }

  /** Return the options that are filled in, or throw at one that is not valid. Only trials take the limits. */
  read({ withLimits = false } = {}) {
    this.refresh();
    const options = {};
    for (const field of this.#fields.filter(({ isLimit }) => withLimits || !isLimit)) {
      const { value, problem } = readJobOption(field);
      if (problem) {
        this.show(field.name);
        throw new Error(`Nothing was started, because “${field.label}” is not valid. ${problem}`);
      }
      if (value !== undefined) options[field.name] = value;
    }
    return options;
  }

  /** Build a label that says what the limits are, or what to say `without` any, and follows them as they change. */
  limitLabel(without = "") {
    return h("small.limit-label", { "data-without": without }, this.#describeLimits() || without);
  }

  /** Build a mark that shows while a field other than the limits is filled in. */
  changedMark() {
    return h("span.options-changed", { hidden: !this.#isChanged(), title: "Some options are set" }, "●");
  }

  /** Take in the limits that another tab may have set, and bring all that repeats an option up to date. */
  refresh() {
    for (const field of this.#fields) {
      const saved = field.isLimit ? loadLimit(field.name) : null;
      if (saved !== null && saved !== field.input.value) field.input.value = saved;
      const { problem } = readJobOption(field);
      field.input.setAttribute("aria-invalid", Boolean(problem));
      update(field.problemNode, problem);
    }
    for (const label of document.querySelectorAll(".limit-label")) {
      update(label, this.#describeLimits() || label.dataset.without);
    }
    for (const mark of document.querySelectorAll(".options-changed")) mark.hidden = !this.#isChanged();
    this.#drawWarning();
  }

  #field(name) {
    return this.#fields.find((field) => field.name === name);
  }

  #isChanged() {
    return this.#fields.some(({ isLimit, input }) => !isLimit && input.value.trim());
  }

  /** Build the control for one option, which shows and saves what was typed before. */
  #buildField(field) {
    const { name, label, placeholder, choices, isLimit } = field;
    const attributes = { placeholder, "aria-label": label, inputmode: isLimit && "decimal", spellcheck: "false" };
    // A limit is no number input, which would give "" for what it cannot read, and so mean no limit.
    const input = choices ? dropdown(label, choices) : h("input", attributes);
    if (isLimit) {
      input.addEventListener("input", () => saveLimit(name, input.value));
    } else {
      withDraft(`options.${this.#owner}.${name}`, input);
    }
    input.addEventListener("input", () => this.refresh());
    const problemNode = h("small.error", { id: `problem-with-${name}` });
    input.setAttribute("aria-describedby", problemNode.id);
    return { ...field, input, problemNode, node: h("div", h("label.field", h("span", label), input), problemNode) };
  }

  #setOpen(isOpen) {
    this.#form.hidden = !isOpen;
    saveDraft(`options.${this.#owner}.open`, isOpen);
    document.querySelector(".options-button")?.setAttribute("aria-expanded", isOpen);
  }

  #closeOnEscape(event) {
    if (event.key !== "Escape") return;
    event.stopPropagation();
    this.#setOpen(false);
    document.querySelector(".options-button")?.focus();
  }

  /** Write the limits in a few words, or nothing if there are none. */
  #describeLimits() {
    const [cost, calls] = ["max_cost", "max_calls"].map((name) => readJobOption(this.#field(name)));
    if (cost.problem || calls.problem) return "limit not valid";
    const limits = [];
    if (cost.value !== undefined) limits.push(formatDollarLimit(cost.value));
    if (calls.value !== undefined) limits.push(formatCount(calls.value, "call"));
    return limits.length > 0 ? `limit ${limits.join(", ")}` : "";
  }

  /** Name the options that let a job act for real, whether the form is open or not. */
  #drawWarning() {
    const warningOf = ({ danger, input }) => input.value.trim() && danger?.(input.value.trim());
    const dangerous = this.#fields.filter(warningOf);
    const turnOff = () => {
      for (const { name } of dangerous) this.clear(name);
      document.querySelector(".options-button")?.focus();
    };
    const text = h("span.grow", dangerous.map(warningOf).join(" "));
    update(this.#warning, dangerous.length > 0 && [text, button("link", "Turn off", turnOff)]);
  }
}

/** Return a field's `value`, which is undefined if it is empty, or else the `problem` with what is typed. */
function readJobOption({ input, parse = String }) {
  if (!input.value.trim()) return {};
  try {
    return { value: parse(input.value) };
  } catch (error) {
    return { problem: error.message };
  }
}

/** Write a limit in dollars, with cents, and without rounding a smaller one. */
function formatDollarLimit(amount) {
  const digits = { minimumFractionDigits: Number.isInteger(amount) ? 0 : 2, maximumFractionDigits: 12 };
  return `$${amount.toLocaleString("en", digits)}`;
}
