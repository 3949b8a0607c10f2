// Imports files and folders that are picked or dropped on the page, as `blackbox import` does.

// Their names go in the request's address, which has a limit on its length.
const FILES_PER_IMPORT = 50;
const MAX_DROPPED_FILES = 2000;
const MAX_IMPORT_NOTES = 20;
const IMPORT_OUTCOME_CHOICES = {
  "": "Import as the log ended",
  failed: "Import as failed",
  key: "Import with the outcome in a key…",
};

/** What decides the outcome of imported runs. It applies while the controls that show it are on the page. */
let readImportOptions = () => ({});

/** Build the controls that stand for --failed and --passed-key, and the Import button. */
function importControls() {
  const outcome = withDraft("import.outcome", dropdown("How imported runs ended", IMPORT_OUTCOME_CHOICES));
  const key = h("input", {
    hidden: outcome.value !== "key",
    placeholder: "reward, or accuracy>=0.8",
    "aria-label": "The key or score that says whether a run passed",
  });
  withDraft("import.key", key);
  outcome.addEventListener("input", () => {
    key.hidden = outcome.value !== "key";
  });
  readImportOptions = () => {
    if (!outcome.isConnected) return {};
    if (outcome.value !== "key") return { failed: outcome.value === "failed" };
    if (key.value.trim()) return { passed_key: key.value.trim() };
    key.focus();
    throw new Error("Nothing was imported. Type the key that says whether a run passed, or choose another way.");
  };
  return [outcome, key, importButton()];
}

/** Build the Import button and the hidden file input that it opens. */
function importButton() {
  async function importPicked() {
    try {
      await importFiles([...picker.files]);
    } finally {
      // Otherwise, picking the same file again would not count as a change.
      picker.value = "";
    }
  }
  const picker = h("input", { type: "file", multiple: true, hidden: true, onchange: importPicked });
  return [button("", "Import…", () => picker.click(), { title: "Or drop files and folders anywhere" }), picker];
}

/** Mark the page while files are dragged over it, and import them when they are dropped. */
async function handleFileDrag(event) {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  document.body.classList.toggle("dropping", event.type === "dragover");
  if (event.type !== "drop") return;
  // The items can only be read while the event is being handled.
  const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
  const dropped = items.map((item) => ({ entry: item.webkitGetAsEntry(), file: item.getAsFile() }));
  const files = [];
  for (const { entry, file } of dropped) {
    if (entry?.isDirectory) {
      await addFilesOfFolder(entry, files);
    } else {
      files.push(file);
    }
  }
  if (files.length === 0) showToast("That folder holds no files.", "warn");
  await importFiles(files);
}

/** Add the files of a dropped folder at any depth to a list, in order of name, without hidden ones. */
async function addFilesOfFolder(folder, files) {
  const reader = folder.createReader();
  const entries = [];
  // A browser gives a folder's entries in batches.
  while (true) {
    const batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (batch.length === 0) break;
    entries.push(...batch.filter(({ name }) => !name.startsWith(".")));
  }
  for (const entry of entries.sort((one, other) => one.name.localeCompare(other.name))) {
    if (entry.isDirectory) {
      await addFilesOfFolder(entry, files);
    } else {
      files.push(await new Promise((resolve, reject) => entry.file(resolve, reject)));
    }
    if (files.length > MAX_DROPPED_FILES) {
      const size = `more than ${formatCount(MAX_DROPPED_FILES, "file")}`;
      throw new Error(`Nothing was imported, since that folder holds ${size}. Drop one that holds only the logs.`);
    }
  }
}

/** Import files together, since one may hold the rest of another's runs, and go on after any that fail. */
async function importFiles(files) {
  const options = readImportOptions();
  for (let start = 0; start < files.length; start += FILES_PER_IMPORT) {
    const batch = files.slice(start, start + FILES_PER_IMPORT);
    const label = batch.length === 1 ? batch[0].name : formatCount(batch.length, "file");
    showToast(`Importing ${label}…`, "busy");
    try {
      await importBatch(batch, label, options);
    } catch (error) {
      showToast(error.message);
    } finally {
      document.querySelector(".toast.busy")?.remove();
    }
  }
}

/** Upload files, say what they held, and show the list of runs. */
async function importBatch(files, label, options) {
  const body = new Blob(files);
  // A file that cannot be read would otherwise pass for a server that does not answer.
  for (const file of files) {
    await file
      .slice(0, 1)
      .arrayBuffer()
      .catch(() => {
        throw new Error(`${file.name} cannot be read.`);
      });
  }
  const query = { ...options, name: files.map((file) => file.name), size: files.map((file) => file.size) };
  const { runs, notes } = await post("imports", body, query);
  showToast(describeImport(runs, label), "good");
  const remarks = [...notes, ...describeWhatRunsLack(runs)];
  if (remarks.length > MAX_IMPORT_NOTES) {
    remarks.splice(MAX_IMPORT_NOTES, Infinity, `And ${remarks.length - MAX_IMPORT_NOTES} more.`);
  }
  if (remarks.length > 0) showToast(h(".import-notes", { tabindex: 0 }, noteList(remarks)), "warn");
  if (currentPage.refresh) {
    await currentPage.refresh();
  } else {
    navigate("runs");
  }
}

/** Say how many runs are new, and how they ended. */
function describeImport(runs, label) {
  const listed = runs.filter((run) => !run.trial);
  const counts = {
    "already here": runs.filter((run) => !run.new).length,
    passed: listed.filter((run) => run.passed === true).length,
    failed: listed.filter((run) => run.passed === false).length,
    incomplete: listed.filter((run) => run.incomplete).length,
  };
  const facts = Object.entries(counts)
    .filter(([, count]) => count > 0)
    .map(([what, count]) => `${formatNumber(count)} ${what}`);
  const imported = `Imported ${formatCount(runs.length - counts["already here"], "new run")} from ${label}`;
  return facts.length > 0 ? `${imported}: ${facts.join(", ")}.` : `${imported}.`;
}

/** Return a sentence for each fix that would let more of these runs be re-run. */
function describeWhatRunsLack(runs) {
  const missingByFix = new Map();
  for (const run of runs.filter((one) => one.fidelity !== "replayable")) {
    for (const { what, fix } of run.missing ?? []) {
      // The count of steps in brackets is one run's.
      missingByFix.set(fix, (missingByFix.get(fix) ?? new Set()).add(what.split(" (")[0]));
    }
  }
  return [...missingByFix].map(([fix, missing]) => `Missing: ${[...missing].join(", ")}. Fix: ${fix}.`);
}
