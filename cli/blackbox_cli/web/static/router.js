// Shows the page that the address names, as in "#/runs/7c1e?step=4".

const LOADING_DELAY_MILLISECONDS = 300;

let currentPage = null;

/** Stands for one visit to an address. A function that draws a page is given one, and calls its `show`. */
class Page {
  /** Whether the user has gone elsewhere, after which late answers must not draw anything. */
  closed = false;
  shown = false;
  /** Set by a page that has a selection, which the keys j and k move by 1 and -1. */
  moveSelection = null;
  /** Set by a page that can show newly imported runs. */
  refresh = null;
  /** Set by a page that shows something else while `isConnected` is false. */
  onConnectionChange = null;

  constructor(path, query) {
    this.path = path;
    this.query = query;
  }

  /** Change the query in the address without drawing the page again. An empty value removes its key. */
  updateQuery(changes, { addToHistory = false } = {}) {
    const entries = Object.entries({ ...this.query, ...changes });
    this.query = Object.fromEntries(entries.filter(([, value]) => value));
    if (this.closed) return;
    const address = addressOf(this.path, this.query);
    if (addToHistory) {
      history.pushState(null, "", address);
    } else {
      history.replaceState(null, "", address);
    }
  }

  /** Save where the user is reading with this entry of the browser's history, until the address changes. */
  savePlace(place) {
    if (!this.closed) history.replaceState({ place }, "");
  }

  /** Return the place that was saved before the user left or reloaded, if one was. */
  savedPlace() {
    return history.state?.place;
  }

  /** Put the page's content on screen. */
  show(title, content) {
    if (this.closed) return;
    document.title = `${title} · Blackbox`;
    fill(document.querySelector("main"), content);
    this.shown = true;
  }
}

/** Encode the values that are not empty as "?key=value", or return "" if there are none. */
function queryString(query) {
  const entries = Object.entries(query)
    .flatMap(([name, values]) => [values].flat().map((value) => [name, value]))
    .filter(([, value]) => value != null && value !== "");
  return entries.length > 0 ? `?${new URLSearchParams(entries)}` : "";
}

/** Return the address of a page of the viewer. */
function addressOf(path, query = {}) {
  return `#/${path}${queryString(query)}`;
}

/** Go to a page of the viewer. */
function navigate(path, query) {
  location.hash = addressOf(path, query);
}

/** Return the pages in the menu, by the first part of their path. */
function menuPages() {
  const runs = { title: "Runs", show: showRunListPage, key: "r" };
  if (OFFLINE) return { runs };
  return {
    runs,
    live: { title: "Live", show: showLivePage },
    evidence: { title: "Evidence", show: showBoardPage },
    patterns: { title: "Patterns", show: showPatternsPage },
    ask: { title: "Ask", show: showAskPage },
    api: { title: "API", show: showApiPage },
  };
}

/** Draw the menu with the current page marked. */
function drawMenu(currentName) {
  const links = Object.entries(menuPages()).map(([name, { title, key }]) =>
    h("a", { href: addressOf(name), "aria-current": name === currentName && "page", "data-key": key }, title),
  );
  fill(document.querySelector("nav.menu"), links);
}

/** Make the Page for the present address, where an empty path means the list or the one exported run. */
function pageFromAddress() {
  const [, path, search] = location.hash.match(/^#\/([^?]*)\??(.*)/) ?? [];
  const homePath = PAGE_DATA.home ? `runs/${PAGE_DATA.home}` : "runs";
  return new Page(path || homePath, Object.fromEntries(new URLSearchParams(search)));
}

/** Close the current page, and show the one that the address names. */
async function route() {
  if (currentPage) currentPage.closed = true;
  const page = pageFromAddress();
  currentPage = page;
  const [name, runName] = page.path.split("/");
  const loadingTimer = setTimeout(() => showLoading(page), LOADING_DELAY_MILLISECONDS);
  drawMenu(name);
  try {
    const pages = menuPages();
    if (!Object.hasOwn(pages, name)) throw new Error("There is no such page.");
    if (name === "runs" && runName) {
      await showRunPage(page, decodeURIComponent(runName));
    } else {
      await pages[name].show(page);
    }
  } catch (error) {
    // A page that is already on screen stays there, and the error becomes a toast.
    if (page.shown) throw error;
    const backLink = h("a", { href: addressOf("runs") }, "All runs");
    page.show("Not found", emptyState("That cannot be shown", h("p", prose(error.message)), backLink));
  } finally {
    clearTimeout(loadingTimer);
  }
}

/** Say that a page is loading, if the user is still waiting for it. */
function showLoading(page) {
  if (page.shown || page.closed) return;
  fill(document.querySelector("main"), h(".empty.dim", "Loading…"));
}
