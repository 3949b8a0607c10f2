// Tracks whether the server answers, since what a page shows is only true while it does.

let isConnected = true;

/** Build the bar that stands above every page while the server does not answer. */
function connectionBar() {
  return h(".connection", { role: "alert" });
}

/** Note that the server answered or, with a `reason`, that it did not. */
function setConnection(reason = null) {
  const hasChanged = isConnected !== (reason === null);
  isConnected = reason === null;
  const message = reason && [h("strong", "Disconnected."), " ", prose(reason), " What is shown may be out of date."];
  update(document.querySelector(".connection"), message);
  if (hasChanged) currentPage?.onConnectionChange?.();
}
