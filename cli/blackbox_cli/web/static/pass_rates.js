// Charts how often the trials that were forked at each step passed.

const ARM_LABELS = { control: "as recorded", again: "step made again", repaired: "best repair" };
// A longer run gets a column only for the steps that have trials.
const CHART_MAX_FULL_RUN = 16;
const CHART_LEFT_MARGIN = 44;
const CHART_CHARACTER_WIDTH = 6.5;

/** Build the card with the chart and its legend. */
function passRatesCard(run, rates) {
  const legend = Object.entries(ARM_LABELS)
    .filter(([arm]) => rates.some((rate) => rate.arm === arm))
    .map(([arm, label]) => h(`span.key.${arm}`, label));
  return h(
    "section.card",
    { "data-id": "pass rates" },
    h("h2", "Pass rate by step"),
    h("p.dim", "Trials that were forked at each step and judged by the same check, with 95% intervals."),
    h(".scroll", { tabindex: 0 }, passRatesChart(run, rates)),
    h(".axis", legend),
  );
}

/** Draw a column for each step, with a point for each arm that was tried there. */
function passRatesChart(run, rates) {
  const numbers =
    run.steps.length <= CHART_MAX_FULL_RUN
      ? run.steps.map((step) => step.number)
      : unique(rates.map((rate) => rate.step));
  const width = Math.max(Math.min(innerWidth - 70, 560), 60 + 26 * numbers.length);
  const columnWidth = (width - CHART_LEFT_MARGIN) / numbers.length;
  const xOfStep = (number) => CHART_LEFT_MARGIN + columnWidth * (numbers.indexOf(number) + 0.5);

  // The arms of one step stand side by side, around the middle of its column.
  function xOfRate({ step, arm }) {
    const arms = rates.filter((rate) => rate.step === step).map((rate) => rate.arm);
    const placesFromMiddle = arms.indexOf(arm) - (arms.length - 1) / 2;
    return xOfStep(step) + placesFromMiddle * Math.min(12, columnWidth / 3);
  }

  return h(
    "svg.chart",
    { width, height: 192, role: "img", "aria-label": "Pass rate by step" },
    [0, 0.5, 1].map((share) => chartGridLine(share, width)),
    numbers.map((number) => chartColumnLabel(run, number, xOfStep(number), columnWidth)),
    rates.map((rate) => chartPoint(rate, xOfRate(rate))),
  );
}

/** Return the y of a pass rate between 0 and 1. */
function chartY(share) {
  return 150 - 138 * share;
}

/** Draw a horizontal line at a pass rate, with its percentage. */
function chartGridLine(share, width) {
  const y = chartY(share);
  return [
    h("line.grid", { x1: CHART_LEFT_MARGIN, x2: width, y1: y, y2: y }),
    h("text", { x: CHART_LEFT_MARGIN - 8, y: y + 4, "text-anchor": "end" }, `${share * 100}%`),
  ];
}

/** Draw a step's number under its column, and its name if enough of it fits. */
function chartColumnLabel(run, number, x, columnWidth) {
  const maxLength = Math.floor(columnWidth / CHART_CHARACTER_WIDTH);
  const name = maxLength < 6 ? "" : truncate(run.steps[number - 1].name, maxLength);
  const selector = run.causes.includes(number) ? "text.cause" : "text";
  return [
    h(selector, { x, y: 172, "text-anchor": "middle" }, number),
    h(selector, { x, y: 187, "text-anchor": "middle" }, name),
  ];
}

/** Draw a pass rate as a dot on the line of its interval. */
function chartPoint({ step, arm, passed, trials, interval }, x) {
  const [low, high] = interval;
  return h(
    `g.${arm}`,
    h("title", `Step ${step}, ${ARM_LABELS[arm]}: ${passed} of ${trials} passed`),
    h("line", { x1: x, x2: x, y1: chartY(low), y2: chartY(high) }),
    h("circle", { cx: x, cy: chartY(passed / trials), r: 5 }),
  );
}
