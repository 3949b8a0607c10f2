// Builds and reads the Options form, whose values go with every job that is started on a run.

// `name` is the API's option, and `parse` turns the typed text into its value. One with `choices` is a <select>.
const JOB_OPTION_FIELDS = [
  { name: "contains", label: "Passes if the output contains", placeholder: "by default, the run's own check" },
  { name: "check", label: "Or a check", placeholder: "module:function, a command, or judge: …" },
  { name: "max_cost", label: "Spend at most ($)", placeholder: "no limit", isLimit: true, parse: Number },
  { name: "max_calls", label: "Model calls at most", placeholder: "", isLimit: true, parse: Number },
  {
    name: "stubs",
    label: "Results for held tools",
    placeholder: '{"send_email": "sent"}',
    parse: (text) => new RawJson(text, "The results for held tools"),
  },
  {
    name: "allow",
    label: "Write tools that may really run",
    placeholder: "names, with commas",
    parse: (text) => text.split(/[,\s]+/).filter(Boolean),
  },
  {
    name: "sandbox",
    label: "Sandbox",
    choices: { "": "The strongest that works", yes: "Insist, with no host but the model's", no: "None" },
    parse: (text) => text === "yes",
  },
  { name: "agent", label: "Agent", placeholder: "module:function, if it has moved" },
  { name: "model", label: "Model that carries it on", placeholder: "the recorded one", importedOnly: true },
  { name: "tools", label: "Its tools (--tools)", placeholder: "a module with their code", importedOnly: true },
];

const typedOptionsByRun = {};

/** Return what was typed for a run, as one object that it shares with its parent, on which its change is proved. */
function typedOptionsFor(run) {
  typedOptionsByRun[run.id] ??= typedOptionsByRun[run.parent] ?? {};
  if (run.parent) typedOptionsByRun[run.parent] ??= typedOptionsByRun[run.id];
  return typedOptionsByRun[run.id];
}

/** Holds a run's Options form, which starts hidden unless something was typed into it before. */
class JobOptions {
  #fields;

  constructor(run) {
    const typed = typedOptionsFor(run);
    const applicable = JOB_OPTION_FIELDS.filter((field) => run.imported || !field.importedOnly);
    this.#fields = applicable.map((field) => ({ ...field, input: jobOptionInput(field, typed) }));
    const labels = this.#fields.map(({ label, input }) => h("label.field", h("span", label), input));
    this.node = h(".options.card", { hidden: !Object.values(typed).some(Boolean) }, labels);
  }

  /** Show the form. */
  show() {
    this.node.hidden = false;
  }

  /** Show the form if it is hidden, and hide it otherwise. */
  toggle() {
    this.node.toggleAttribute("hidden");
  }

  /** Return the options that are filled in. Only a job that runs trials takes the limits. */
  read({ withLimits = false } = {}) {
    const options = {};
    for (const { name, input, isLimit, parse = String } of this.#fields) {
      if (isLimit && !withLimits) continue;
      if (input.value) options[name] = parse(input.value);
    }
    return options;
  }
}

/** Build the input for one option, which keeps its text in `typed`. */
function jobOptionInput({ name, label, placeholder, isLimit, choices }, typed) {
  const typeAttributes = isLimit ? { type: "number", min: 0, step: "any" } : { type: "text" };
  const input = choices ? dropdown(label, choices) : h("input", { placeholder, ...typeAttributes });
  input.value = typed[name] ?? "";
  input.addEventListener("input", () => {
    typed[name] = input.value;
  });
  return input;
}
