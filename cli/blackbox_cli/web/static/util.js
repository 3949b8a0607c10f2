// Holds the few helpers that know nothing of the viewer.

/** Return the number, or the nearer limit if it lies outside them. */
function clamp(number, lowest, highest) {
  return Math.min(Math.max(number, lowest), highest);
}

/** Return the items without repeats, in their first order. */
function unique(items) {
  return [...new Set(items)];
}

/** Say whether a value is an object literal, as opposed to a node, an array or an instance of a class. */
function isPlainObject(value) {
  return value?.constructor === Object;
}

/** Wait for some milliseconds. */
function sleep(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}
