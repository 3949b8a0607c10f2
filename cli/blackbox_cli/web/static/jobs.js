// Starts jobs on the server, and shows their progress and how they ended.

const JOB_TITLES = {
  resume: "Resuming",
  fork: "Forking",
  prove: "Proving",
  diagnose: "Diagnosing",
  replay: "Replaying",
  crash_test: "Crash-testing",
  fleet: "Trying the fix",
  fix: "Writing a fix",
  verify: "Verifying",
};
const JOBS_WITHOUT_TRIALS = ["fork", "replay"];

// Kept so that opening a run again does not repeat a failure that the user has seen.
const reportedJobIds = new Set();

/** Build a button that starts a job on the run, and is off while that job runs. `body` may be a function. */
function jobButton(view, kind, { label, classes = "", estimate, title, body = {} }) {
  const start = () => startJob(view, kind, typeof body === "function" ? body() : body);
  return actionButton(classes, labelWithEstimate(label, estimate), jobActId(view.id, kind, body), start, { title });
}

/** Return the id of the act that starts a job, from the request's body or from the job itself. */
function jobActId(runId, kind, { step, rank_only }) {
  return joinFacts(rank_only ? "rank" : kind, runId, step);
}

/** Start a job on the run with the user's options, and watch it to its end. */
async function startJob(view, kind, body = {}) {
  const options = view.options.read({ withLimits: !JOBS_WITHOUT_TRIALS.includes(kind) });
  const job = await post(`runs/${view.id}/${kind.replace("_", "-")}`, { ...options, ...body });
  await watchJob(view, job);
}

/** Watch the jobs that were running before the page opened, and report the latest job if it failed unseen. */
async function pickUpJobs(view) {
  const jobs = await getJson("jobs", { run: view.id });
  for (const job of jobs) {
    if (job.status === "running") watchJob(view, job);
  }
  const [latest] = jobs;
  if (latest?.status === "failed" && !reportedJobIds.has(latest.id)) reportJob(view, latest);
}

/** Show a job's progress and a Cancel button until it ends or the user leaves the page. */
async function watchJob(view, job) {
  if (view.jobsNode.querySelector(`[data-id="${job.id}"]`)) return;
  const actId = jobActId(view.id, job.kind, job);
  const progressBar = h("progress", { "aria-label": "Progress" });
  const progressText = h("span.grow");
  const cancelButton = button("", "Cancel", () => {
    cancelButton.disabled = true;
    request("DELETE", `jobs/${job.id}`);
  });
  const title = h("strong", JOB_TITLES[job.kind]);
  const card = h(".job.card", { role: "status", "data-id": job.id }, title, progressBar, progressText, cancelButton);
  for (const oldMessage of view.jobsNode.querySelectorAll(".ended")) oldMessage.remove();
  view.jobsNode.append(card);
  try {
    while (job.status === "running" && !view.page.closed) {
      setUnderWay(actId, true);
      drawJobProgress(job, progressBar, progressText);
      await sleep(250);
      job = await getJson(`jobs/${job.id}`);
    }
  } finally {
    setUnderWay(actId, false);
    card.remove();
  }
  if (!view.page.closed) await reportJob(view, job);
}

/** Show what a job has spent so far, against the most model calls that it was estimated to need. */
function drawJobProgress({ progress, estimate }, progressBar, progressText) {
  const estimateText = estimate && h("span.dim", ` (estimate: ${formatEstimate(estimate)})`);
  if (!progress) {
    fill(progressText, "loading the agent…", estimateText);
    return;
  }
  const spending = joinFacts(
    formatCount(progress.trials, "trial"),
    formatCount(progress.live_model_calls, "call"),
    formatDollars(progress.cost),
    progress.doing,
  );
  fill(progressText, spending, estimateText);
  const mostCalls = estimate?.model_calls[1];
  if (mostCalls) {
    progressBar.max = mostCalls;
    progressBar.value = progress.live_model_calls;
  }
}

/** Say how a job ended, or go to what it produced. */
async function reportJob(view, { id, kind, status, result, error }) {
  reportedJobIds.add(id);
  if (status === "cancelled") {
    showJobMessage(view, "warn", "Cancelled. Any finished trials are kept, and starting again continues from them.");
  } else if (status === "failed") {
    reportJobFailure(view, kind, error);
  } else if (kind === "replay" && result.divergence) {
    showJobMessage(view, "bad", result.error);
  } else if (kind === "replay") {
    showJobMessage(view, "good", "Replayed exactly, with no live model call.");
  } else if (kind === "fork") {
    navigate(`runs/${result.id}`, { tab: "compare" });
  } else {
    await view.reload("findings");
  }
}

/** Show why a job failed, and open the options, where the check, agent or model that it may ask for is given. */
function reportJobFailure(view, kind, error) {
  if (kind !== "resume") view.options.show();
  showJobMessage(view, "bad", error);
}

/** Show a message above the tabs until it is dismissed or the next job starts. */
function showJobMessage(view, tone, text) {
  const dismiss = () => card.remove();
  const card = h(`.job.card.ended.${tone}`, { role: "alert" }, h("pre.grow", text), dismissButton(dismiss));
  view.jobsNode.append(card);
}
