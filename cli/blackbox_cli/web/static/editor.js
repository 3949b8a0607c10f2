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

/** Build the editor for a step. Its mode and what is typed are kept, through Back and a reload, until discarded. */
async function stepEditor(view, step, onDiscard) {
  const { drafts: recorded, estimate } = await getJson(`runs/${view.id}/drafts/${step.number}`);
  const draftName = (part) => `edit.${view.id}.${step.number}.${part}`;
  const modes = Object.keys(recorded);
  const modeButtons = modes.map((name) => button("", EDIT_MODES[name].label, () => setMode(name), { value: name }));
  const hint = h("p.dim");
  const textarea = h("textarea", { spellcheck: "false", "aria-label": "The change" });
  const errorMessage = h("p.error", { role: "alert" });
  let mode;

  function setMode(name) {
    mode = name;
    saveDraft(draftName("mode"), mode);
    textarea.value = readDraft(draftName(mode), recorded[mode]);
    textarea.hidden = mode === "rerun";
    textarea.rows = clamp(textarea.value.split("\n").length + 1, 4, 16);
    fill(hint, EDIT_MODES[mode].hint);
    for (const modeButton of modeButtons) modeButton.setAttribute("aria-pressed", modeButton.value === mode);
  }

  async function submit(jobKind) {
    fill(errorMessage);
    try {
      await startJob(view, jobKind, { step: step.number, change: EDIT_MODES[mode].toChange(textarea.value) });
    } catch (error) {
      fill(errorMessage, prose(error.message));
      errorMessage.scrollIntoView({ block: "nearest" });
    }
  }

  function forkOnControlEnter(event) {
    if (event.key !== "Enter" || !(event.metaKey || event.ctrlKey)) return;
    event.preventDefault();
    if (!event.repeat) actOnce(jobActId(view.id, "fork", { step: step.number }), () => submit("fork"));
  }

  function discard() {
    for (const part of ["mode", ...modes]) saveDraft(draftName(part), null);
    onDiscard();
  }

  const savedMode = readDraft(draftName("mode"));
  setMode(modes.includes(savedMode) ? savedMode : modes[0]);
  textarea.addEventListener("input", () => saveDraft(draftName(mode), textarea.value));
  return h(
    ".editor",
    { "data-keep": `editor ${step.number}`, onkeydown: forkOnControlEnter },
    h(".ways", modeButtons),
    hint,
    textarea,
    editorActions(view, step, estimate, { submit, discard }),
    errorMessage,
    heldCallsNote(estimate),
  );
}

/** Build the editor's buttons, with Prove only for a run that has not passed. */
function editorActions(view, step, estimate, { submit, discard }) {
  function startButton(classes, label, kind, title) {
    const id = jobActId(view.id, kind, { step: step.number });
    return actionButton(`job-button.${classes}`, label, id, () => submit(kind), { title });
  }
  const forkLabel = ["Fork from here", h("small", "one live run, not limited")];
  const proveLabel = [labelWithEstimate("Prove", estimate), view.options.limitLabel()];
  return h(
    ".actions",
    startButton("primary", forkLabel, "fork", "Ctrl+Enter"),
    !view.run.passed && startButton("", proveLabel, "prove", "Test this change against a control"),
    button("quiet", "Discard", discard),
  );
}

/** Warn of the tools that a fork will probably hold instead of executing, if there are any. */
function heldCallsNote(estimate) {
  if (estimate.likely_held.length === 0) return null;
  const tools = estimate.likely_held.join(", ");
  return h("p.note", `A new call of ${tools} is held, not executed. To answer it, use `, optionLink("stubs"), ".");
}
