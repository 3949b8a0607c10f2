// Starts jobs on the server, and shows their progress and how they ended.

// What a job is called while it runs, and once it has ended.
const JOB_TITLES = {
  resume: ["Resuming", "The resumed run"],
  fork: ["Forking", "The fork"],
  prove: ["Proving", "The proof"],
  diagnose: ["Diagnosing", "The diagnosis"],
  rank: ["Ranking", "The ranking"],
  replay: ["Replaying", "The replay"],
  crash_test: ["Crash-testing", "The crash test"],
  fleet: ["Trying the fix", "The test on many runs"],
  fix: ["Writing a fix", "The search for a fix"],
  verify: ["Verifying", "The verification"],
};
const JOBS_WITHOUT_TRIALS = ["fork", "replay", "resume", "rank"];
const JOB_POLL_MILLISECONDS = 250;
const JOB_RETRY_MILLISECONDS = 1000;
const JOB_LIST_POLL_MILLISECONDS = 3000;

/** Build a button that starts a job on the run, and is off while that job runs. `body` may be a function. */
function jobButton(view, kind, { label, classes = "", estimate, title, body = {} }) {
  async function start() {
    try {
      await startJob(view, kind, typeof body === "function" ? body() : body);
    } catch (error) {
      showJobMessage(view, "bad", jobText(error.message));
    }
  }
  const limit = !JOBS_WITHOUT_TRIALS.includes(jobName(kind, body)) && view.options.limitLabel();
  const content = [labelWithEstimate(label, estimate), limit];
  return actionButton(`job-button.${classes}`, content, jobActId(view.id, kind, body), start, { title });
}

/** Return the page's name for a kind of job, given the request's body or the job itself. */
function jobName(kind, { rank_only }) {
  return rank_only ? "rank" : kind;
}

/** Return the id of the act that starts a job, given the request's body or the job itself. */
function jobActId(runId, kind, body) {
  return joinFacts(jobName(kind, body), runId, body.step);
}

/** Start a job on the run with the user's options, or join the same one if it is running, and watch it to its end. */
async function startJob(view, kind, body = {}) {
  clearJobMessages(view);
  const options = optionsForJob(view, jobName(kind, body));
  const job = await post(`runs/${view.id}/${kind.replace("_", "-")}`, { ...options, ...body });
  await watchJob(view, job, { isStartedHere: true });
}

/** Return the options that a job takes. A ranking and a replay are free, so neither is given a judge model to pay. */
function optionsForJob(view, name) {
  if (name === "rank") return {};
  const options = view.options.read({ withLimits: !JOBS_WITHOUT_TRIALS.includes(name) });
  if (name === "replay") delete options.check;
  return options;
}

/** Watch the run's jobs that were started elsewhere, now and later, and report the latest if it failed unseen. */
async function pickUpJobs(view) {
  async function watchRunningJobs() {
    const jobs = await getJson("jobs", { run: view.id });
    for (const job of jobs) {
      if (job.status === "running" && !isJobReported(job)) watchJob(view, job);
    }
    return jobs;
  }
  poll(view.page, JOB_LIST_POLL_MILLISECONDS, watchRunningJobs);
  const [latest] = await watchRunningJobs();
  if (latest?.status === "failed" && !isJobReported(latest)) await reportJob(view, latest);
}

/** Say whether this tab has told how a job ended, so that opening the run again does not repeat it. */
function isJobReported(job) {
  return readDraft(`job-reported.${job.id}`, false);
}

/** Show a job's progress and a Cancel button until it ends or the user leaves the page. */
async function watchJob(view, job, { isStartedHere = false } = {}) {
  const watched = view.jobsNode.querySelector(`[data-id="${job.id}"]`);
  const card = watched ?? h(".job.card", { "data-id": job.id });
  if (isStartedHere) {
    card.dataset.startedHere = "yes";
    // Someone who has gone on to type is not taken to another page.
    view.node.addEventListener("input", () => delete card.dataset.startedHere, { once: true });
  }
  if (watched) return;

  const actId = jobActId(view.id, job.kind, job);
  view.jobsNode.append(card);
  while (job.status === "running" && !view.page.closed) {
    setUnderWay(actId, true);
    update(card, jobProgress(job));
    // The arms come and go, and what stands above the card should not bob with them.
    card.style.minHeight = `${card.offsetHeight}px`;
    await sleep(isConnected ? JOB_POLL_MILLISECONDS : JOB_RETRY_MILLISECONDS);
    job = await refreshJob(job);
  }
  const hadFocus = card.contains(document.activeElement);
  setUnderWay(actId, false);
  card.remove();
  if (view.page.closed) return;
  await reportJob(view, job, { goesToResult: "startedHere" in card.dataset });
  if (hadFocus) view.jobsNode.querySelector(".ended:last-child > button")?.focus();
  // The result may have taken the place of the button that was pressed.
  if (document.activeElement === document.body) view.focusBody();
}

/** Return a job as it stands now. While the server does not answer, it may well be running still. */
async function refreshJob(job) {
  try {
    return await getJson(`jobs/${job.id}`);
  } catch (error) {
    // The browser throws a TypeError if the connection breaks in the middle of an answer.
    if (!isConnected || error instanceof TypeError) return job;
    return { ...job, status: "lost", error: error.message };
  }
}

/** Build the contents of a running job's card. */
function jobProgress(job) {
  const { progress, estimate } = job;
  const [title] = JOB_TITLES[jobName(job.kind, job)];
  const mostCalls = estimate?.model_calls[1];
  const amount = progress && mostCalls > 0 ? { max: mostCalls, value: progress.live_model_calls } : {};
  const cancel = () => request("DELETE", `jobs/${job.id}`);
  const arms = progress && armsProgress(progress);
  // The card grows upwards, so Cancel is in its last row, where it stays put.
  return [
    arms && h(".job-arms", arms),
    h(".job-text", describeJobProgress(job)),
    h("strong", { role: "status" }, title),
    h("progress", { "aria-label": "Progress", ...amount }),
    actionButton("", job.kind === "resume" ? "Interrupt" : "Cancel", `cancel ${job.id}`, cancel),
  ];
}

/** Write what a job has spent so far, beside its limits and its estimate. */
function describeJobProgress({ kind, progress, estimate, max_cost, max_calls, rank_only }) {
  if (!isConnected) return "No answer from the server. The job may still be running.";
  if (kind === "resume") return "The run goes on if you close the viewer.";
  if (kind === "fork") return "One live run, which no limit applies to.";
  if (kind === "replay" || rank_only) return "No model is called.";
  let spending = "Loading the agent…";
  if (progress) {
    const calls = formatCount(progress.live_model_calls, "call");
    const cost = formatDollars(progress.cost) || "price unknown";
    spending = prose(joinFacts(formatCount(progress.trials, "trial"), calls, cost, progress.doing));
  }
  const bounds = joinFacts(
    max_cost != null && `limit ${formatDollarLimit(max_cost)}`,
    max_calls != null && `limit ${formatCount(max_calls, "call")}`,
    estimate && `estimate ${formatEstimate(estimate)}`,
  );
  return [h("div", spending), h(".dim", bounds)];
}

/** Say how a job ended. With `goesToResult`, go to what it produced instead of offering a link to that. */
async function reportJob(view, job, { goesToResult = false } = {}) {
  const { kind, status, result, error } = job;
  const name = jobName(kind, job);
  const [, title] = JOB_TITLES[name];
  if (status !== "lost") saveDraft(`job-reported.${job.id}`, true);
  if (status === "cancelled") {
    const kept = !JOBS_WITHOUT_TRIALS.includes(name) && " Its trials are kept, and starting again continues from them.";
    showJobMessage(view, "warn", `${title} was cancelled.`, kept);
  } else if (status === "lost") {
    showJobMessage(view, "warn", `${title} can no longer be followed. `, prose(error));
  } else if (status === "failed") {
    showJobMessage(view, "bad", h("strong", `${title} did not finish.`), jobText(error));
    // It asks for something that is given there.
    if (view.jobsNode.querySelector(".ended:last-child .option-link")) view.options.show();
  } else if (kind === "replay" && result.divergence) {
    showJobMessage(view, "warn", describeDivergence(view.run, result.divergence, job.differences));
  } else if (kind === "replay") {
    showJobMessage(view, "good", "Replayed exactly, with no live model call.", noteList(result.notes));
  } else if (kind === "resume") {
    await view.reload();
  } else if (kind === "fork" && goesToResult) {
    navigate(`runs/${result.id}`, { tab: "compare" });
  } else if (kind === "fork") {
    showJobMessage(view, "good", `${title} has ended. `, runLink(result.id, { tab: "compare" }, "Compare it"));
  } else if (goesToResult || view.page.query.tab === "findings") {
    await view.reload("findings");
  } else {
    showJobMessage(view, "good", `${title} has ended. `, runLink(view.id, { tab: "findings" }, "See what it found"));
    await view.reload();
  }
}

/** Show where a replay left its recording, with a link to that step and both sides of each difference. */
function describeDivergence(run, { step, reason, unused, advice }, differences) {
  const link = (number) => runLink(run.id, { step: number }, `step ${number}`);
  const unusedCount = formatCount(unused.length, "recorded step");
  const lastStep = run.steps.length;
  // An agent that makes a call too many diverges one step past the last.
  const place = step > lastStep ? ["after ", lastStep > 0 ? link(lastStep) : "its start"] : ["at ", link(step)];
  return [
    h("p", h("strong", "The replay diverged ", place, ": "), prose(reason)),
    differenceList(differences, ["recorded", "now"]),
    unused.length > 0 && h("p.dim", `${unusedCount} went unused, from `, link(unused[0]), " on."),
    noteList(advice.split("\n").filter(Boolean)),
  ];
}

/** Build one of the library's messages, which may have several lines. */
function jobText(message) {
  return h("p.text", prose(message));
}

/** Show a message among the jobs, until it is dismissed or the user starts something else. */
function showJobMessage(view, tone, ...content) {
  function dismiss() {
    card.remove();
    document.querySelector(".head button")?.focus();
  }
  const text = h(".job-message", { tabindex: 0 }, content);
  const role = tone === "bad" ? "alert" : "status";
  const card = h(`.job.card.ended.${tone}`, { role }, text, dismissButton(dismiss));
  view.jobsNode.append(card);
  card.scrollIntoView({ block: "nearest" });
}

/** Remove the messages about what came before, which the user's next act makes out of date. */
function clearJobMessages(view) {
  for (const message of view.jobsNode.querySelectorAll(".ended")) message.remove();
}
