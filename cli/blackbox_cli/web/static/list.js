// The list of runs, importing, and failures by kind.

const PAGE_OF_RUNS = 50;

function runRow(run) {
  const open = (event) => event.target.closest("a") || (location.hash = address(`runs/${run.id}`));
  const fork = run.parent && h("span.dim", `fork of ${run.parent.slice(0, 6)} at step ${run.forked_at} · `);
  return h("tr.row", { onclick: open },
    h("td", outcome(run)),
    h("td.name", runLink(run.id, {}, h("strong", run.name), " ", h("code.dim", run.id.slice(0, 8)))),
    h(`td.result.${run.error ? "error" : ""}`, fork, run.error ?? run.output),
    h("td.number", (run.model_calls + run.tool_calls).toLocaleString("en")),
    h("td.number.wide", duration(run.seconds)),
    h("td.number.wide", dollars(run.cost)),
    h("td.number", ago(run.started_at)));
}

async function runsPage(page) {
  const filters = Object.fromEntries(["search", "outcome", "name", "since"].map((name) => [name, page.query[name] ?? ""]));
  const results = h(".results");
  let shown, runs = [], asked = 0;

  async function load(older) {
    const ticket = ++asked, limit = older ? PAGE_OF_RUNS : Math.min(Math.max(runs.length, PAGE_OF_RUNS), 1000);
    const found = await get("runs", { ...filters, limit, before: older ? runs.at(-1).id : null });
    if (ticket !== asked) return;
    runs = older ? [...runs, ...found] : found;
    const state = JSON.stringify([runs, filters, found.length, Math.floor(Date.now() / 60000)]);
    if (shown === (shown = state)) return;
    const focused = results.contains(document.activeElement) && document.activeElement.getAttribute("href");
    if (runs.length) fill(results, table(["Outcome", "Run", "Output", "Calls", "Time", "Cost", "Started"], runs.map(runRow), "runs"), found.length === limit && button("more", "Older runs", () => load(true)));
    else fill(results, Object.values(filters).some(Boolean) ? empty("No run matches", h("p", "Try fewer filters.")) : welcome());
    [...results.querySelectorAll("a")].find((link) => link.getAttribute("href") === focused)?.focus();
  }

  let typing;
  function control(name, node) {
    node.value = filters[name];
    node.addEventListener("input", () => {
      filters[name] = node.value;
      runs = [];
      page.select(filters);
      clearTimeout(typing);
      typing = setTimeout(() => load(), node.tagName === "SELECT" ? 0 : 300);
    });
    return node;
  }
  const choice = (label, options) => h("select", { "aria-label": label }, Object.entries(options).map(([value, text]) => h("option", { value }, text)));
  const picker = h("input", { type: "file", multiple: true, hidden: true, onchange: () => importFiles([...picker.files]).finally(() => (picker.value = "")) });
  await load();
  page.show("Runs", h(".page",
    !offline && h(".toolbar",
      control("search", h("input.grow", { type: "search", placeholder: "Search inputs, outputs and errors", "aria-label": "Search", "data-key": "/" })),
      control("name", h("input", { placeholder: "Agent's name", "aria-label": "Agent's exact name" })),
      control("outcome", choice("Outcome", { "": "Any outcome", failed: "Failed", passed: "Passed" })),
      control("since", choice("Started", { "": "Any time", "1h": "Last hour", "1d": "Last day", "7d": "Last week" })),
      button("", "Import…", () => picker.click(), { title: "Or drop a file anywhere" }), picker),
    results));
  page.move = (by) => {
    const links = [...results.querySelectorAll("td.name a")];
    links[Math.max(0, links.indexOf(document.activeElement) + by)]?.focus();
  };
  page.refresh = load;
  every(page, 1500, async () => filters.search || runs.length > 1000 || load());
}

function welcome() {
  return empty("No runs yet",
    h("p", "Runs appear here as they are recorded into ", h("code", DATA.store), "."),
    h(".starts",
      h(".card", h("h3", "Try the demo"), h("pre", "blackbox demo"), h("p.dim", "A failing agent, and its proven cause. It needs no key.")),
      h(".card", h("h3", "Record your agent"), h("pre", "blackbox record -- python agent.py"), h("p.dim", "With no change to its code.")),
      h(".card.dashed", h("h3", "Drop a trace here"), h("p.dim", "OpenTelemetry, Langfuse, a chat log or a Blackbox bundle."))));
}

async function importFiles(files) {
  for (const file of files) {
    toast(`Importing ${file.name}…`, "busy");
    try {
      const { runs, notes } = await post("imports", file, { name: file.name });
      const fresh = runs.filter((run) => run.new).length;
      toast(`Imported ${count(fresh, "new run")} from ${file.name}${fresh < runs.length ? `; ${runs.length - fresh} were here already` : ""}.`, "good");
      if (notes.length) toast(notes.slice(0, 3).join(" "));
      await (current.refresh?.() ?? (location.hash = address("runs")));
    } catch (error) {
      toast(error.message);
    } finally {
      document.querySelector(".toast.busy")?.remove();
    }
  }
}

async function patternsPage(page) {
  const found = await get("patterns");
  const card = (pattern) => h("section.card",
    h("h2", count(pattern.count, "failure"), h("span.dim", " of "), pattern.agent, " ", pattern.new && badge("new", "warn")),
    definitions([
      ["Cause", pattern.cause && h("code", pattern.cause)],
      ["Error", pattern.error && h("code.error", pattern.error)],
      ["Tools", pattern.tools.length > 0 && h("code", pattern.tools.slice(0, 12).join(" → "), pattern.tools.length > 12 && " …")],
      ["Proven", pattern.repairs.length > 0 && pattern.repairs.map((repair) => runLink(repair.run, { tab: "findings" }, `a repair of step ${repair.step} (${repair.name}) `))],
      ["Last seen", ago(pattern.last_seen * 1000)],
      ["Runs", h(".chips", pattern.runs.slice(0, 8).map((id) => runLink(id)), pattern.count > 8 && h("span.dim", `and ${pattern.count - 8} more`))],
    ]));
  page.show("Patterns", h(".page.narrow", h("h1", "Failures by kind"), found.length ? found.map(card) : empty("No run has failed", h("p", "Failures are grouped here by agent, cause, error and tools."))));
}
