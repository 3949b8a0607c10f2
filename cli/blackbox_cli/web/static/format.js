// Turns numbers, names and times into text.

const MINUTE = 60;
const HOUR = 60 * MINUTE;
const DAY = 24 * HOUR;

/** Write a number with thousands separators. */
function formatNumber(number) {
  return number.toLocaleString("en");
}

/** Write a number with its noun, as in "1 step" or "2 steps". */
function formatCount(number, noun) {
  return `${formatNumber(number)} ${noun}${number === 1 ? "" : "s"}`;
}

/** Write a number with its sign and two decimals. */
function formatSigned(number) {
  return `${number < 0 ? "−" : "+"}${Math.abs(number).toFixed(2)}`;
}

/** Write the two ends of an interval, as in "−0.10 to +0.45". */
function formatInterval(interval) {
  return interval.map(formatSigned).join(" to ");
}

/** Write a cost, with more decimals if it is small, or nothing if it is unknown. */
function formatDollars(amount) {
  if (amount == null) return "";
  if (amount === 0) return "$0";
  if (amount >= 1) return `$${amount.toFixed(2)}`;
  if (amount >= 0.0001) return `$${amount.toFixed(4)}`;
  return "<$0.0001";
}

/** Write a number of seconds in a fitting unit, or nothing if it is unknown. A log with no times gives 0. */
function formatDuration(seconds) {
  if (!seconds) return "";
  if (seconds < 0.001) return "<1 ms";
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 2 * MINUTE) return `${seconds.toFixed(1)} s`;
  return `${Math.floor(seconds / MINUTE)} min ${Math.floor(seconds % MINUTE)} s`;
}

/** Write how long ago a date was, or the date itself if it is two weeks old or more. */
function formatAge(date) {
  const seconds = (Date.now() - date) / 1000;
  if (seconds < MINUTE) return "just now";
  if (seconds < HOUR) return `${Math.floor(seconds / MINUTE)} min ago`;
  if (seconds < DAY) return `${Math.floor(seconds / HOUR)} h ago`;
  if (seconds < 14 * DAY) return `${Math.floor(seconds / DAY)} d ago`;
  return date.toLocaleDateString();
}

/** Write the likely model calls and cost of a job, as in "10–40 model calls, $0". */
function formatEstimate(estimate) {
  const calls = formatRange(estimate.model_calls, formatNumber);
  const cost = estimate.cost ? formatRange(estimate.cost, formatDollars) : "price unknown";
  return `${calls} model calls, ${cost}`;
}

/** Write the two ends of a range, or just one if they read the same. */
function formatRange(ends, format) {
  return unique(ends.map(format)).join("–");
}

/** Turn an identifier such as "failed_loudly" into words. */
function humanize(identifier) {
  return identifier.replaceAll("_", " ");
}

/** Put the first letter in upper case. */
function capitalize(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

/** Cut a text to at most `length` characters, the last of them an ellipsis if it was cut. */
function truncate(text, length) {
  return text.length > length ? `${text.slice(0, length - 1)}…` : text;
}

/** Join the parts that are not empty with dots. */
function joinFacts(...parts) {
  return parts.filter(Boolean).join(" · ");
}
