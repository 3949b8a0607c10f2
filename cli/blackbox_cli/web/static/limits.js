// Keeps the limits on spending, as they were typed.
//
// They are cookies, since a browser shares those between ports, and the same store may be served on another next time.

const LIMIT_LIFETIME_SECONDS = 365 * 24 * 3600;
/** Tells the other tabs that a limit has changed. */
const limitChanges = new BroadcastChannel("blackbox limits");

/** Return the text of a limit, or null if it was never set or the browser refuses cookies. */
function loadLimit(name) {
  if (OFFLINE) return null; // it may be shown in a frame that is not allowed to read cookies
  const start = `${limitCookie(name)}=`;
  const cookie = document.cookie.split("; ").find((one) => one.startsWith(start));
  return cookie ? decodeURIComponent(cookie.slice(start.length)) : null;
}

/** Save the text of a limit for every run of the store. */
function saveLimit(name, text) {
  const value = encodeURIComponent(text.toWellFormed().slice(0, 100));
  document.cookie = `${limitCookie(name)}=${value}; max-age=${LIMIT_LIFETIME_SECONDS}; samesite=strict`;
  limitChanges.postMessage(name);
}

/** Return the name of a limit's cookie. Other servers on this host are sent it, so it does not spell out the store. */
function limitCookie(name) {
  return `blackbox-${PAGE_DATA.store_hash}-${name}`;
}
