// Starting work on a run, with its options, its estimate, its progress and a way to cancel it.

const DOING = { resume: "Resuming", fork: "Forking", prove: "Proving", diagnose: "Diagnosing", replay: "Replaying", crash_test: "Crash-testing", fleet: "Trying the fix" };

function estimated(estimate) {
  const span = (pair, show) => [...new Set(pair.map(show))].join("–");
  const cost = estimate.cost ? span(estimate.cost, dollars) : "price unknown";
  return `${span(estimate.model_calls, (number) => number.toLocaleString("en"))} model calls, ${cost}`;
}

// Limits and the check hold for a run's whole family: from a fork, one proves on its parent.
const chosenOptions = {}, toldJobs = new Set();

function jobOptions(run) {
  const chosen = (chosenOptions[run.id] ??= chosenOptions[run.parent] ?? {});
  if (run.parent) chosenOptions[run.parent] ??= chosen;
  const input = (placeholder, type = "text") => h("input", { placeholder, type, min: type === "number" && 0, step: type === "number" && "any" });
  const inputs = {
    contains: ["Passes if the output contains", input("by default, the run's own check")],
    check: ["Or a check", input("module:function, a command, or judge: …")],
    max_cost: ["Spend at most ($)", input("no limit", "number")],
    max_calls: ["Model calls at most", input("", "number")],
    stubs: ["Results for held tools", input('{"send_email": "sent"}')],
    allow: ["Write tools that may really run", input("names, with commas")],
    agent: ["Agent", input("module:function, if it has moved")],
    ...(run.imported && { model: ["Model that carries it on", input("the recorded one")] }),
  };
  for (const [name, [, control]] of Object.entries(inputs)) {
    control.value = chosen[name] ?? "";
    control.addEventListener("input", () => (chosen[name] = control.value));
  }
  const readers = { max_cost: Number, max_calls: Number, stubs: (text) => new Typed(text, "The results for held tools"), allow: (text) => text.split(/[,\s]+/).filter(Boolean) };
  return {
    node: h(".options.card", { hidden: !Object.values(chosen).some(Boolean) }, Object.values(inputs).map((pair) => field(...pair))),
    read(trials) {
      const given = Object.entries(inputs).filter(([name, [, control]]) => control.value && (trials || !name.startsWith("max_")));
      return Object.fromEntries(given.map(([name, [, control]]) => [name, (readers[name] ?? String)(control.value)]));
    },
  };
}

async function startJob(view, kind, body = {}) {
  const options = view.options.read(!["fork", "replay"].includes(kind));
  await watchJob(view, await post(`runs/${view.id}/${kind.replace("_", "-")}`, { ...options, ...body }));
}

async function watchJob(view, job) {
  const text = h("span.grow"), bar = h("progress", { "aria-label": "Progress" });
  const cancel = button("", "Cancel", () => ((cancel.disabled = true), request("DELETE", `jobs/${job.id}`)));
  const node = h(".job.card", { role: "status" }, h("strong", DOING[job.kind]), bar, text, cancel);
  view.jobs.querySelectorAll(".ended").forEach((ended) => ended.remove());
  view.jobs.append(node);
  try {
    while (job.status === "running" && !view.page.left) {
      const { progress, estimate } = job;
      const spent = progress && facts(count(progress.trials, "trial"), count(progress.live_model_calls, "call"), dollars(progress.cost), progress.doing);
      fill(text, spent || "loading the agent…", estimate && h("span.dim", ` (estimate: ${estimated(estimate)})`));
      if (progress && estimate?.model_calls[1]) Object.assign(bar, { max: estimate.model_calls[1], value: progress.live_model_calls });
      await new Promise((resolve) => setTimeout(resolve, 250));
      job = await get(`jobs/${job.id}`);
    }
  } finally {
    node.remove();
  }
  if (!view.page.left) await jobEnded(view, job);
}

async function jobEnded(view, { id, kind, status, result, error }) {
  toldJobs.add(id);
  function tell(tone, text) {
    const node = h(`.job.card.ended.${tone}`, { role: "alert" }, h("pre.grow", text), button("quiet", "✕", () => node.remove(), { "aria-label": "Dismiss" }));
    view.jobs.append(node);
  }
  if (status === "cancelled") return tell("warn", "Cancelled. Any finished trials are kept, and starting again continues from them.");
  if (status === "failed") {
    if (/no check|--agent|--model/.test(error)) view.options.node.hidden = false;
    return tell("bad", /no check/.test(error) ? "This run has no check. Under Options, say what a passing output contains, or give a check." : error);
  }
  if (kind === "replay") return result.divergence ? tell("bad", result.error) : tell("good", "Replayed exactly, with no live model call.");
  if (kind === "fork") return void (location.hash = address(`runs/${result.id}`, { tab: "compare" }));
  await view.reload("findings");
}
