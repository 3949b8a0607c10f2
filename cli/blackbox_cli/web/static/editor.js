// Builds the editor that changes a step, to fork from it or to prove the change.

// The ways to change a step, by the name of the server's draft. `toChange` turns the typed text into the API's change.
const EDIT_MODES = {
  result: {
    label: "Result",
    hint: "What it returns instead, as JSON.",
    toChange: (text) => ({ kind: "output", value: { result: new RawJson(text, "The result") } }),
  },
  reply: {
    label: "Reply",
    hint: "What the model says and calls instead.",
    toChange: (text) => ({ kind: "output", value: new RawJson(text, "The reply") }),
  },
  args: {
    label: "Arguments",
    hint: "It is called with these instead.",
    toChange: (text) => ({ kind: "args", value: new RawJson(text, "The arguments") }),
  },
  messages: {
    label: "Messages",
    hint: "The model is sent these instead.",
    toChange: (text) => ({ kind: "messages", value: new RawJson(text, "The messages") }),
  },
  model: {
    label: "Model",
    hint: "This model is asked instead.",
    toChange: (text) => ({ kind: "model", value: text.trim() }),
  },
  error: {
    label: "Error",
    hint: "It fails with this error.",
    toChange: (text) => ({ kind: "output", value: { error: text } }),
  },
  rerun: {
    label: "Run again",
    hint: "The same call is made again, for real.",
    toChange: () => ({ kind: "rerun" }),
  },
};

/** Build the editor for a step, which keeps what is typed until it is discarded, however the editor is left. */
async function stepEditor(view, step, onDiscard) {
  view.drafts[step.number] ??= await getJson(`runs/${view.id}/drafts/${step.number}`);
  const { drafts, estimate } = view.drafts[step.number];
  const modes = Object.keys(drafts);
  const modeButtons = modes.map((name) => button("", EDIT_MODES[name].label, () => setMode(name), { value: name }));
  const hint = h("p.dim");
  const textarea = h("textarea", { spellcheck: "false", "aria-label": "The change" });
  const errorMessage = h("p.error", { role: "alert" });
  let mode;

  function setMode(name) {
    mode = name;
    textarea.value = drafts[mode];
    textarea.hidden = mode === "rerun";
    textarea.rows = clamp(drafts[mode].split("\n").length + 1, 4, 16);
    fill(hint, EDIT_MODES[mode].hint);
    for (const modeButton of modeButtons) modeButton.setAttribute("aria-pressed", modeButton.value === mode);
  }

  async function submit(jobKind) {
    fill(errorMessage);
    try {
      await startJob(view, jobKind, { step: step.number, change: EDIT_MODES[mode].toChange(textarea.value) });
    } catch (error) {
      fill(errorMessage, error.message);
    }
  }

  function discard() {
    delete view.drafts[step.number];
    onDiscard();
  }

  setMode(modes[0]);
  textarea.addEventListener("input", () => {
    drafts[mode] = textarea.value;
  });
  textarea.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.metaKey || event.ctrlKey)) submit("fork");
  });
  const actions = editorActions(view.run, estimate, { submit, discard });
  return h(".editor", h(".ways", modeButtons), hint, textarea, errorMessage, actions, heldCallsNote(estimate));
}

/** Build the editor's buttons, with Prove only for a run that has not passed. */
function editorActions(run, estimate, { submit, discard }) {
  const proveLabel = labelWithEstimate("Prove", estimate);
  return h(
    ".actions",
    button("primary", "Fork from here", () => submit("fork"), { title: "Ctrl+Enter" }),
    !run.passed && button("", proveLabel, () => submit("prove"), { title: "Test this change against a control" }),
    button("quiet", "Discard", discard),
  );
}

/** Warn of the tools that a fork will probably hold instead of executing, if there are any. */
function heldCallsNote(estimate) {
  if (estimate.likely_held.length === 0) return null;
  const tools = estimate.likely_held.join(", ");
  return h("p.note", `A new call of ${tools} is held, not executed. Stubs are under Options.`);
}
