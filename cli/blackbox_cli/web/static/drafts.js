// Keeps what the user has typed or chosen through Back and a reload.
//
// A draft may quote a recording, so it is in the storage that ends with the browser's tab.

// What is typed still has to work where the browser refuses storage, or has no room.
const draftsInMemory = new Map();

/** Return the value that was last saved under a name, or else `fallback`. */
function readDraft(name, fallback = "") {
  if (draftsInMemory.has(name)) return draftsInMemory.get(name) ?? fallback;
  try {
    return JSON.parse(sessionStorage.getItem(draftKey(name))) ?? fallback;
  } catch {
    return fallback;
  }
}

/** Save any JSON value under a name. Null discards the draft. */
function saveDraft(name, value) {
  draftsInMemory.set(name, value);
  try {
    sessionStorage.removeItem(draftKey(name));
    if (value !== null) sessionStorage.setItem(draftKey(name), JSON.stringify(value));
  } catch {
    // It then lasts until the page is reloaded.
  }
}

/** Return a draft's key. Another store may be served at the same address later. */
function draftKey(name) {
  return `blackbox.${PAGE_DATA.store}.${name}`;
}

/** Make an input, a textarea or a select show and save the named draft, and return it. */
function withDraft(name, control, initialValue = "") {
  control.dataset.id = name;
  control.value = readDraft(name, initialValue);
  control.addEventListener("input", () => saveDraft(name, control.value), { capture: true });
  return control;
}
