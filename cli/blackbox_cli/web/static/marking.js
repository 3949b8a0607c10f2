// Builds the dialog in which a person says whether a run passed and what a pass would contain, or undoes that.

/** Build the button that opens the dialog. */
function markButton(view) {
  const title = "Say whether this run passed, and what a pass would contain; or change or undo that";
  return actionButton("", "Mark…", `open mark ${view.id}`, () => showMarkDialog(view), { title });
}

/** Ask for the verdict and the check, starting from the run's present mark or from what was typed before. */
async function showMarkDialog(view) {
  const path = `runs/${view.id}/mark`;
  const { passed, mark } = await getJson(path);
  const draftName = `mark.${view.id}`;
  const verdicts = verdictChoice(readDraft(`${draftName}.passed`, mark.is_marked && passed));
  verdicts.addEventListener("input", ({ target }) => saveDraft(`${draftName}.passed`, target.value === "passed"));
  const initialText = view.options.textOf("contains") || mark.contains || "";
  const contains = withDraft(draftName, h("input", { placeholder: "such as the right amount" }), initialText);
  const errorMessage = h("p.error", { role: "alert" });

  /** Make a change, and close the dialog if the server takes it. */
  function change(send) {
    return actOnce(`mark ${view.id}`, async () => {
      clearJobMessages(view);
      try {
        await send();
      } catch (error) {
        fill(errorMessage, prose(error.message));
        return;
      }
      for (const name of [draftName, `${draftName}.passed`]) saveDraft(name, null);
      dialog.close();
      await view.reload();
    });
  }

  async function save() {
    const text = contains.value.trim();
    const isPass = verdicts.querySelector(":checked").value === "passed";
    // An empty text drops the earlier mark's check, which is only meant if that was the text on show.
    const marked = await post(path, { passed: isPass, contains: text || (mark.contains ? "" : undefined) });
    // A check under Options would be used instead of the mark's.
    if (text) for (const name of ["contains", "check"]) view.options.clear(name);
    reportMark(view, marked);
  }

  async function undo() {
    await request("DELETE", path);
    showJobMessage(view, "good", `The mark is undone. ${describeOwnVerdict(mark)}`);
  }

  function submit(event) {
    event.preventDefault();
    change(save);
  }

  const form = h(
    "form",
    { onsubmit: submit },
    h("h2", mark.is_marked ? "Change this run's mark" : "Mark this run"),
    verdicts,
    h("label.field", h("span", "What would a passing output contain?"), contains),
    markNotes(view, mark),
    errorMessage,
    h(
      ".actions",
      h("button.primary", { type: "submit" }, "Save"),
      button("", "Cancel", () => dialog.close()),
      mark.is_marked && button("quiet", "Undo the mark", () => change(undo)),
    ),
  );
  const dialog = h("dialog.mark-dialog", { "aria-label": "Mark this run", onclose: removeMarkDialog }, form);
  view.node.append(dialog);
  dialog.showModal();
  contains.focus();
}

/** Build the choice between failed and passed. */
function verdictChoice(isPass) {
  const choice = (value, checked) =>
    h("label", h("input", { type: "radio", name: "verdict", value, checked }), ` ${capitalize(value)}`);
  const choices = [choice("failed", !isPass), choice("passed", isPass)];
  return h(".actions", { role: "radiogroup", "aria-label": "Verdict" }, choices);
}

/** Say what the typed text will do, and what it takes the place of. */
function markNotes(view, mark) {
  const otherCheck = view.options.textOf("check");
  return [
    h("p.dim", "Diagnose and forks are judged by this text, and case counts. Without it, the run's own check is used."),
    mark.expected !== null && h("p.note", "It replaces the marked output ", h("code", truncate(mark.expected, 200))),
    otherCheck && h("p.note", "It replaces the check under Options, ", h("code", otherCheck)),
    h("p.dim", describeOwnVerdict(mark)),
  ];
}

/** Write how the run stands without a mark. */
function describeOwnVerdict({ own_verdict }) {
  if (own_verdict === null) return "By itself, the run has no verdict.";
  return `By itself, the run ${own_verdict ? "passed" : "failed"}.`;
}

/** Say what was marked, and warn of a check that gives this very run the other verdict. */
function reportMark(view, { passed, mark }) {
  const marked = `Marked as ${passed ? "passed" : "failed"}.`;
  if (mark.check_disagrees) {
    const warning = ` But by its check, this very run would ${passed ? "fail" : "pass"}.`;
    const advice = !passed && " For Diagnose to have a failure to find, mark it with a text that its output lacks.";
    showJobMessage(view, "warn", marked, warning, advice);
  } else {
    showJobMessage(view, "good", marked, mark.contains && [" A pass contains ", h("code", mark.contains), "."]);
  }
}

/** Remove the dialog. If its button is in a menu that has closed, the focus goes to the menu's button. */
function removeMarkDialog({ currentTarget: dialog }) {
  dialog.remove();
  if (document.activeElement === document.body) document.querySelector(".head-more")?.focus();
}
