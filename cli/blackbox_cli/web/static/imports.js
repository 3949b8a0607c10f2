// Imports trace files that are picked or dropped on the page.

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
  return [button("", "Import…", () => picker.click(), { title: "Or drop a file anywhere" }), picker];
}

/** Mark the page while files are dragged over it, and import them when they are dropped. */
function handleFileDrag(event) {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  document.body.classList.toggle("dropping", event.type === "dragover");
  if (event.type === "drop") importFiles([...event.dataTransfer.files]);
}

/** Import files one by one, going on after any that fails. */
async function importFiles(files) {
  for (const file of files) {
    showToast(`Importing ${file.name}…`, "busy");
    try {
      await importFile(file);
    } catch (error) {
      showToast(error.message);
    } finally {
      document.querySelector(".toast.busy")?.remove();
    }
  }
}

/** Upload a file, say what it held, and show the list of runs. */
async function importFile(file) {
  const { runs, notes } = await post("imports", file, { name: file.name });
  const newCount = runs.filter((run) => run.new).length;
  const duplicates = newCount < runs.length ? `; ${runs.length - newCount} were here already` : "";
  showToast(`Imported ${formatCount(newCount, "new run")} from ${file.name}${duplicates}.`, "good");
  if (notes.length > 0) showToast(notes.slice(0, 3).join(" "));
  if (currentPage.refresh) {
    await currentPage.refresh();
  } else {
    navigate("runs");
  }
}
