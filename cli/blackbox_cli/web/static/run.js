// A run's page: its heading, its actions and its tabs.

const OPENING = 40;

async function runPage(page, name) {
  const deep = Number(page.query.step) > OPENING || page.query.tab || page.query.follow;
  const run = await get(`runs/${encodeURIComponent(name)}/outline`, { first: deep ? null : OPENING });
  const view = { page, run, id: run.id, findings: null, jobs: h(".jobs"), options: jobOptions(run), reload };
  const head = h("header.head"), tabs = h("nav.tabs", { "aria-label": "Views of this run" }), body = h(".body");
  if (name !== run.id) page.path = `runs/${run.id}`;
  let steps;

  async function draw() {
    const { run, findings } = view, compared = page.query.with ?? run.parent;
    const results = findings ? findings.proofs.length + findings.incidents.length + ["diagnosis", "crash_test", "fleet"].filter((kind) => findings[kind]).length : 0;
    const names = { steps: ["Steps", run.opening ? 0 : run.steps.length], findings: ["Findings", results], forks: ["Forks", (findings?.forks.length ?? 1) - 1] };
    if (compared && (!offline || `runs/${compared}/outline` in DATA.answers)) names.compare = [compared === run.parent ? "Against its parent" : "Compare", 0];
    if (!offline || `runs/${run.id}/graph` in DATA.answers) names.graph = ["Graph", 0];
    const tab = Object.hasOwn(names, page.query.tab ?? "") ? page.query.tab : "steps";
    fill(head, heading(view));
    fill(tabs, Object.entries(names).map(([key, [title, number]], index) =>
      h("a", { href: address(page.path, { ...page.query, tab: key }), "aria-current": key === tab && "page", "data-key": index + 1, onclick: (event) => open(event, key) }, title, number > 0 && h("span.tally", number.toLocaleString("en")))));
    page.move = null;
    if (tab === "steps") {
      steps ??= stepsTab(view);
      if (!steps.node.isConnected) fill(body, steps.node);
      page.move = steps.move;
      return steps.update();
    }
    if (findings) fill(body, await { findings: findingsTab, forks: forksTab, compare: compareTab, graph: graphTab }[tab](view, compared));
  }

  function open(event, tab) {
    if (event.metaKey || event.ctrlKey) return;
    event.preventDefault();
    page.select({ tab: tab === "steps" ? null : tab }, true);
    draw();
  }

  async function reload(tab) {
    [view.run, view.findings] = await Promise.all([get(`runs/${view.id}/outline`), get(`runs/${view.id}/findings`)]);
    if (page.left) return;
    if (tab) page.select({ tab }, true);
    await draw();
  }

  page.show(`${run.name} ${run.id.slice(0, 6)}`, h(".run", head, view.options.node, view.jobs, tabs, body));
  await draw();
  await reload();
  const jobs = offline ? [] : await get("jobs", { run: view.id });
  for (const job of jobs) if (job.status === "running") watchJob(view, job);
  if (jobs[0]?.status === "failed" && !toldJobs.has(jobs[0].id)) jobEnded(view, jobs[0]);
  every(page, 1500, async () => view.jobs.querySelector("progress") || (await get(`runs/${view.id}/stamp`)).stamp === view.run.stamp || reload());
}

function heading(view) {
  const { run, findings } = view, ended = ["done", "error"].includes(run.status);
  const download = async () => {
    const file = await (await request("GET", `runs/${run.id}/export`)).blob();
    h("a", { href: URL.createObjectURL(file), download: `run-${run.id}.html` }).click();
  };
  const mark = async (passed) => (await post(`runs/${run.id}/mark`, { passed, contains: view.options.read().contains }), view.reload());
  const actions = !offline && h(".actions",
    ended && !run.passed && button(run.causes.length ? "" : "primary", ["Diagnose", findings && h("small", estimated(findings.estimate))], () => startJob(view, "diagnose"), { title: "Find the step that caused the failure, and prove it" }),
    run.passed && button("", ["Crash test", findings?.crash_estimate && h("small", estimated(findings.crash_estimate))], () => startJob(view, "crash_test"), { title: "Plant faults, with live model calls. No write or payment is executed" }),
    ended && run.passed == null && [button("", "Mark passed", () => mark(true)), button("", "Mark failed", () => mark(false))],
    button("", "Replay", () => startJob(view, "replay"), { title: "Run today's code on this recording, with no live call" }),
    button("", "Export", download, { title: "One offline file, to attach to a bug report" }),
    button("", "Options", () => view.options.node.toggleAttribute("hidden"), { title: "The check, limits and stubs for whatever you start" }));
  const sums = facts(count(run.model_calls, "model call"), count(run.tool_calls, "tool call"), count(run.input_tokens + run.output_tokens, "token"), dollars(run.cost), duration(run.seconds));
  return [
    h(".grow",
      h("h1", run.name, " ", outcome(run), " ", levelBadge(run.level), " ", run.fidelity && badge(`imported, ${words(run.fidelity)}`), " ", run.trial && badge("trial")),
      h("p.dim", h("code", run.id), ` · ${sums} · `, ago(run.started_at), run.parent && [" · forked from ", runLink(run.parent, { step: run.forked_at }), ` at step ${run.forked_at}`],
        run.superseded_by && [" · replaced by ", runLink(run.superseded_by)])),
    actions,
  ];
}
