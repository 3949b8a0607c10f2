// Keeps settings in the browser's local storage, which the browser may refuse.

/** Return a saved setting, or null if there is none or it cannot be read. */
function loadSetting(name) {
  try {
    return localStorage.getItem(`blackbox.${name}`);
  } catch {
    return null;
  }
}

/** Save a setting, if the browser allows it. */
function saveSetting(name, value) {
  try {
    localStorage.setItem(`blackbox.${name}`, value);
  } catch {
    // The viewer works without storage. It only forgets the setting.
  }
}
