// The frame around the pages, the address that says what is shown, and the keyboard.

const PAGES = { runs: ["Runs", runsPage], ...(!offline && { live: ["Live", livePage], evidence: ["Evidence", boardPage], patterns: ["Patterns", patternsPage], ask: ["Ask", askPage], api: ["API", apiPage] }) };
const KEYS = [["j k", "Next and previous run or step"], ["Enter", "Open the run"], ["1 2 3 4 5", "A run's tabs"], ["e", "Edit the step, and fork"], ["Ctrl+Enter", "Fork"], ["/", "Search, or follow a value"], ["r", "All runs"], ["t", "Light or dark"], ["Esc", "Leave a field, or stop following"]];
const main = h("main"), menu = h("nav.menu", { "aria-label": "Pages" });
let current = {};

async function route() {
  const [, path, search] = location.hash.match(/^#\/([^?]*)\??(.*)/) ?? [];
  const home = DATA.home ? `runs/${DATA.home}` : "runs";
  current.left = true;
  const page = (current = {
    path: path || home,
    query: Object.fromEntries(new URLSearchParams(search)),
    select(changes, remember = false) {
      page.query = Object.fromEntries(Object.entries({ ...page.query, ...changes }).filter(([, value]) => value));
      if (!page.left) history[remember ? "pushState" : "replaceState"](null, "", address(page.path, page.query));
    },
    show(title, node) {
      if (page.left) return;
      document.title = `${title} · Blackbox`;
      page.shown = fill(main, node);
    },
  });
  const [name, run] = page.path.split("/"), slow = setTimeout(() => page.shown || page.left || fill(main, h(".empty.dim", "Loading…")), 300);
  fill(menu, Object.entries(PAGES).map(([key, [title]]) => h("a", { href: address(key), "aria-current": key === name && "page", "data-key": key === "runs" && "r" }, title)));
  try {
    if (!Object.hasOwn(PAGES, name)) throw new Error("There is no such page.");
    await (name === "runs" && run ? runPage(page, decodeURIComponent(run)) : PAGES[name][1](page));
  } catch (error) {
    if (page.shown) throw error;
    page.show("Not found", empty("That cannot be shown", h("p", error.message), h("a", { href: address("runs") }, "All runs")));
  } finally {
    clearTimeout(slow);
  }
}

function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
  document.querySelector("canvas")?.dispatchEvent(new Event("theme"));
}

function onKey(event) {
  if (event.metaKey || event.ctrlKey || event.altKey || help.open) return;
  if (event.target.matches("input, textarea, select")) return void (event.key === "Escape" && event.target.blur());
  const by = { j: 1, k: -1 }[event.key], control = [...document.querySelectorAll("[data-key]")].find((one) => one.dataset.key === event.key);
  if (by) current.move?.(by);
  else if (control) control.matches("input") ? control.focus() : control.click();
  else return;
  event.preventDefault();
}

const dark = matchMedia("(prefers-color-scheme: dark)"), followSystem = () => setTheme(remembered("theme") ?? (dark.matches ? "dark" : "light"));
const help = h("dialog", { onclick: () => help.close() }, h("h2", "Keys"), definitions(KEYS.map(([keys, text]) => [keys.split(" ").map((key) => h("kbd", key)), text])));
document.body.append(
  h("header.top", h("a.brand", { href: "#/" }, "Blackbox"), menu, h("span.grow.dim.store", offline ? "An exported copy" : DATA.store),
    button("quiet", "◐", () => setTheme(remembered("theme", document.documentElement.dataset.theme === "dark" ? "light" : "dark")), { "aria-label": "Light or dark", title: "Light or dark", "data-key": "t" }),
    button("quiet", "?", () => help.showModal(), { "aria-label": "Keys", title: "Keys", "data-key": "?" })),
  main, help, h(".toasts"));
dark.addEventListener("change", followSystem);
addEventListener("hashchange", route);
addEventListener("keydown", onKey);
addEventListener("unhandledrejection", (event) => (event.preventDefault(), toast(event.reason?.message ?? String(event.reason))));
for (const name of offline ? [] : ["dragover", "dragleave", "drop"]) {
  addEventListener(name, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dropping", name === "dragover");
    if (name === "drop") importFiles([...event.dataTransfer.files]);
  });
}
// On loopback the page loads without the token, so an address that is copied from here need not hold it.
if (DATA.local && location.search && remembered("token")) history.replaceState(null, "", location.pathname + location.hash);
followSystem();
route();
