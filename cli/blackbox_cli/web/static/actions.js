// Builds the buttons that spend or change something, each of which acts once however it is pressed.

const actionsUnderWay = new Set();

/**
 * Build a button that awaits `action`, and does nothing while that is under way.
 *
 * `id` names the act and its exact target, as in "approve 7c1e", so a redraw never points the button at another.
 */
function actionButton(classes, label, id, action, attributes = {}) {
  async function press(event) {
    // By the second click of a double click, another button may have come under the pointer.
    if (event.detail <= 1) await actOnce(id, () => action(event));
  }
  return button(classes, label, press, {
    "data-id": id,
    "aria-disabled": String(actionsUnderWay.has(id)),
    ...attributes,
  });
}

/** Await `action`, unless the act with this id is under way already. A key or a form calls this as its button does. */
async function actOnce(id, action) {
  if (actionsUnderWay.has(id)) return;
  setUnderWay(id, true);
  try {
    await action();
  } finally {
    setUnderWay(id, false);
  }
}

/** Note whether an act is under way, and show that on its buttons. They are not `disabled`, which drops the focus. */
function setUnderWay(id, isUnderWay) {
  if (isUnderWay) {
    actionsUnderWay.add(id);
  } else {
    actionsUnderWay.delete(id);
  }
  for (const node of document.querySelectorAll(`button[data-id="${CSS.escape(id)}"]`)) {
    node.setAttribute("aria-disabled", String(isUnderWay));
  }
}
