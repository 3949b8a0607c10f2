// Starts the viewer: builds the frame around the pages, adds the global listeners and shows the first page.
//
// page.py joins the files of this folder into one script with this one last, so they share their top-level names.
// To read on, see `h` in dom.js, which builds every element, and then `route` in router.js.

/** Build the bar at the top of every page. */
function topBar(showShortcuts) {
  return h(
    "header.top",
    h("a.brand", { href: "#/" }, "Blackbox"),
    h("nav.menu", { "aria-label": "Pages" }),
    h("span.grow.dim.store", OFFLINE ? "An exported copy" : PAGE_DATA.store),
    button("quiet", "◐", toggleTheme, { "aria-label": "Light or dark", title: "Light or dark", "data-key": "t" }),
    button("quiet", "?", showShortcuts, { "aria-label": "Keys", title: "Keys", "data-key": "?" }),
  );
}

/** Show an error that no action caught as a toast. */
function showUnhandledError(event) {
  event.preventDefault();
  showToast(event.reason?.message ?? String(event.reason));
}

/** Take a saved token out of the address, so that it is safe to copy: a cookie lets the page load again. */
function removeTokenFromAddress() {
  if (!OFFLINE && location.search && loadSetting("token")) {
    history.replaceState(null, "", location.pathname + location.hash);
  }
}

/** Start the viewer. */
function startViewer() {
  const dialog = shortcutsDialog();
  const showShortcuts = () => dialog.showModal();
  document.body.append(topBar(showShortcuts), connectionBar(), h("main"), dialog, h(".toasts"));

  SYSTEM_PREFERS_DARK.addEventListener("change", applyPreferredTheme);
  limitChanges.addEventListener("message", () => latestJobOptions?.refresh());
  addEventListener("hashchange", route);
  addEventListener("keydown", handleShortcut);
  addEventListener("unhandledrejection", showUnhandledError);
  if (!OFFLINE) {
    for (const type of ["dragover", "dragleave", "drop"]) addEventListener(type, handleFileDrag);
  }

  removeTokenFromAddress();
  applyPreferredTheme();
  route();
}

startViewer();
