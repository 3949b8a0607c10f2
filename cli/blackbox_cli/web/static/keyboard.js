// Handles keyboard shortcuts. A control gets one by naming the key in its `data-key` attribute.

const SHORTCUTS = [
  ["j k", "Next and previous run or step"],
  ["↑ ↓ ← →", "In the list of steps: move, fold and unfold"],
  ["Enter", "Open the run"],
  ["1 2 3 4 5", "A run's tabs"],
  ["/", "Search"],
  ["f", "Follow a value"],
  ["n N", "Next and previous match"],
  ["s", "What the model saw"],
  ["m", "Markdown, or plain text"],
  ["e", "Edit the step, and fork"],
  ["Ctrl+Enter", "Fork"],
  ["r", "All runs"],
  ["t", "Light or dark"],
  ["Esc", "Leave a field, or stop following"],
];

/** Build the dialog that lists the shortcuts. */
function shortcutsDialog() {
  const rows = SHORTCUTS.map(([keys, meaning]) => [keys.split(" ").map((key) => h("kbd", key)), meaning]);
  const dialog = h("dialog", { onclick: () => dialog.close() }, h("h2", "Keys"), definitionList(rows));
  return dialog;
}

/** Take the focus from a field. A search box is also emptied, which a browser would do without an `input` event. */
function leaveField(field) {
  if (field.type === "search" && field.value) {
    field.value = "";
    field.dispatchEvent(new Event("input"));
  }
  field.blur();
}

/** Act on a pressed key, unless the user is typing or a dialog is open. */
function handleShortcut(event) {
  if (event.metaKey || event.ctrlKey || event.altKey) return;
  if (document.querySelector("dialog[open]")) return;
  if (event.target.matches("input, textarea, select")) {
    if (event.key === "Escape") leaveField(event.target);
    return;
  }
  if (event.key === "j" || event.key === "k") {
    currentPage.moveSelection?.(event.key === "j" ? 1 : -1);
    event.preventDefault();
    return;
  }
  const control = [...document.querySelectorAll("[data-key]")].find((node) => node.dataset.key === event.key);
  if (!control) return;
  if (control.matches("input")) {
    control.focus();
  } else {
    control.click();
  }
  event.preventDefault();
}
