// Switches between the light and the dark theme.

const SYSTEM_PREFERS_DARK = matchMedia("(prefers-color-scheme: dark)");

/** Apply a theme, and tell the timeline, whose canvas does not follow the style sheet by itself. */
function applyTheme(theme) {
  document.documentElement.dataset.theme = theme;
  document.querySelector("canvas")?.dispatchEvent(new Event("theme"));
}

/** Apply the theme that the user chose, or else the system's. */
function applyPreferredTheme() {
  const systemTheme = SYSTEM_PREFERS_DARK.matches ? "dark" : "light";
  applyTheme(loadSetting("theme") ?? systemTheme);
}

/** Switch to the other theme, and save that choice. */
function toggleTheme() {
  const theme = document.documentElement.dataset.theme === "dark" ? "light" : "dark";
  saveSetting("theme", theme);
  applyTheme(theme);
}
