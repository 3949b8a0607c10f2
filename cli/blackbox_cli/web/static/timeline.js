// Draws a run's steps against time, on a canvas because a run may have thousands.

const TIMELINE_ROW_HEIGHT = 14;
// With more rows than this, the rows get thinner and the timeline no taller.
const TIMELINE_FULL_ROWS = 10;
const TIMELINE_MIN_BAR_WIDTH = 3;

/** Shows a bar for each step, names the one under the pointer, and selects it on a click. */
class Timeline {
  #canvas = h("canvas", { role: "img" });
  #hoverLabel = h("span.grow");
  #durationLabel = h("span");
  #bars = [];
  #run = null;
  #selected;

  constructor(onSelect) {
    const canvas = this.#canvas;
    canvas.addEventListener("click", (event) => {
      const step = this.#stepNearest(event);
      if (step) onSelect(step.number);
    });
    canvas.addEventListener("mousemove", (event) => {
      const step = this.#stepNearest(event);
      fill(this.#hoverLabel, step && joinFacts(`Step ${step.number}`, step.name, formatDuration(step.seconds)));
    });
    canvas.addEventListener("mouseleave", () => fill(this.#hoverLabel));
    canvas.addEventListener("theme", () => this.#redraw());
    new ResizeObserver(() => requestAnimationFrame(() => this.#redraw())).observe(canvas);

    const legend = [h("span.key.model", "model"), h("span.key.tool", "tool"), h("span.key.user", "user")];
    this.node = h(".timeline", canvas, h(".axis", legend, this.#hoverLabel, this.#durationLabel));
  }

  /** Draw a run, with an outline around the selected step. */
  draw(run, selected) {
    this.#run = run;
    this.#selected = selected;
    const { bars, rowCount, width, height, seconds } = layOutTimeline(run, this.#canvas.clientWidth);
    this.#bars = bars;
    this.#paint(width, height);
    const description = `Timeline of ${formatCount(bars.length, "step")}, at most ${rowCount} at once`;
    this.#canvas.setAttribute("aria-label", description);
    fill(this.#durationLabel, seconds ? formatDuration(seconds) : "no times were recorded");
  }

  /** Draw the same run again, after a change of size or theme. */
  #redraw() {
    if (this.#run && this.#canvas.isConnected) this.draw(this.#run, this.#selected);
  }

  /** Size the canvas for the screen's pixel density, and paint the bars. */
  #paint(width, height) {
    const canvas = this.#canvas;
    canvas.width = width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    canvas.style.height = `${height}px`;
    const style = getComputedStyle(canvas);
    const colourNames = ["model", "tool", "person", "bad", "accent", "text"];
    const colours = Object.fromEntries(colourNames.map((name) => [name, style.getPropertyValue(`--${name}`)]));

    const context = canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    for (const bar of this.#bars) {
      context.globalAlpha = bar.step.source === "recorded" ? 0.35 : 0.9;
      context.fillStyle = colours[barColourName(this.#run, bar.step)];
      context.fillRect(bar.x, bar.y, bar.width, bar.height);
    }

    const selectedBar = this.#bars[this.#selected - 1];
    if (!selectedBar) return;
    context.globalAlpha = 1;
    context.strokeStyle = colours.text;
    context.lineWidth = 1.5;
    context.strokeRect(selectedBar.x - 1, selectedBar.y - 1.5, selectedBar.width + 2, selectedBar.height + 3);
  }

  /** Return the step whose bar is nearest to the pointer, since a bar may be too thin to hit. */
  #stepNearest({ offsetX, offsetY }) {
    let nearest = null;
    let nearestDistance = Infinity;
    for (const bar of this.#bars) {
      const horizontal = Math.max(bar.x - offsetX, offsetX - bar.x - bar.width, 0);
      const vertical = Math.abs(bar.y + bar.height / 2 - offsetY);
      const distance = horizontal + vertical / 2;
      if (distance < nearestDistance) {
        nearest = bar.step;
        nearestDistance = distance;
      }
    }
    return nearest;
  }
}

/** Work out a rectangle for each step, and the size and the duration of the whole timeline. */
function layOutTimeline(run, width) {
  const { spans, seconds } = stepSpans(run);
  const { rows, rowCount } = assignRows(spans);
  const drawnRows = Math.max(rowCount, 1);
  const rowHeight = TIMELINE_ROW_HEIGHT * Math.min(1, TIMELINE_FULL_ROWS / drawnRows);
  const bars = spans.map(({ step, from, to }, index) => ({
    step,
    x: Math.min(from * width, width - TIMELINE_MIN_BAR_WIDTH),
    y: rows[index] * rowHeight + 3,
    width: Math.max((to - from) * width - 1, TIMELINE_MIN_BAR_WIDTH),
    height: Math.max(rowHeight - 3, 1),
  }));
  return { bars, rowCount, width, height: drawnRows * rowHeight + 4, seconds };
}

/** Return where each step starts and ends as a fraction of the timeline, and how many seconds that covers. */
function stepSpans(run) {
  const { steps } = run;
  // Time counts from the first step: before it, a program is only starting up.
  const start = steps[0]?.started ?? 0;
  const end = steps.reduce((latest, step) => Math.max(latest, stepEndTime(run, step)), run.seconds ?? 0);
  const seconds = end - start;
  const spans = steps.map((step, index) => {
    // A chat log has no times, so its steps stand side by side.
    if (!seconds) return { step, from: index / steps.length, to: (index + 1) / steps.length };
    return { step, from: (step.started - start) / seconds, to: (stepEndTime(run, step) - start) / seconds };
  });
  return { spans, seconds };
}

/** Return when a step ended, taking one that never did to last as long as its run. */
function stepEndTime(run, step) {
  const untilRunEnded = (run.seconds ?? step.started) - step.started;
  return step.started + (step.seconds ?? untilRunEnded);
}

/** Put each span in the first row that is free when it starts, so that overlapping steps get different rows. */
function assignRows(spans) {
  const busyUntil = [];
  const rows = [];
  for (const { step, from, to } of spans) {
    let row = busyUntil.findIndex((until) => until <= from + 1e-9);
    if (row < 0) row = busyUntil.length;
    busyUntil[row] = step.status === "started" ? Infinity : to;
    rows.push(row);
  }
  return { rows, rowCount: busyUntil.length };
}

/** Name the CSS variable that colours a step's bar. */
function barColourName(run, step) {
  if (step.status === "error" || run.causes.includes(step.number)) return "bad";
  if (step.source === "changed") return "accent";
  return { model: "model", user: "person" }[step.kind] ?? "tool";
}
