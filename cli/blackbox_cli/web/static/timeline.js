// Steps against time. Those that overlap get rows of their own. A canvas, since a run may have thousands.

const ROW_HEIGHT = 14, MOST_ROWS = 10;

function timeline(choose) {
  const canvas = h("canvas", { role: "img" }), end = h("span"), hint = h("span.grow");
  let bars = [], last;

  function draw(run, selected) {
    last = [run, selected];
    const finish = (step) => step.started + (step.seconds ?? (run.seconds ?? step.started) - step.started);
    // From the first step on: before it, a program is only starting up.
    const start = run.steps[0]?.started ?? 0, total = run.steps.reduce((most, step) => Math.max(most, finish(step)), run.seconds ?? 0) - start;
    const width = canvas.clientWidth, free = [];
    bars = run.steps.map((step, index) => {
      // A chat log has no times, so its steps stand side by side.
      const [from, to] = total ? [(step.started - start) / total, (finish(step) - start) / total] : [index / run.steps.length, (index + 1) / run.steps.length];
      let row = free.findIndex((until) => until <= from + 1e-9);
      if (row < 0) row = free.length;
      free[row] = step.status === "started" ? Infinity : to;
      return { step, row, x: Math.min(from * width, width - 3), width: Math.max((to - from) * width - 1, 3) };
    });
    const pitch = ROW_HEIGHT * Math.min(1, MOST_ROWS / Math.max(free.length, 1)), height = Math.max(free.length, 1) * pitch + 4;
    Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    canvas.style.height = `${height}px`;
    const pen = canvas.getContext("2d"), style = getComputedStyle(canvas);
    const colours = Object.fromEntries(["model", "tool", "bad", "accent", "text"].map((name) => [name, style.getPropertyValue(`--${name}`)]));
    pen.scale(devicePixelRatio, devicePixelRatio);
    for (const bar of bars) {
      const { step } = bar;
      Object.assign(bar, { y: bar.row * pitch + 3, height: Math.max(pitch - 3, 1) });
      pen.globalAlpha = step.source === "recorded" ? 0.35 : 0.9;
      pen.fillStyle = colours[step.status === "error" || run.causes.includes(step.number) ? "bad" : step.source === "changed" ? "accent" : step.kind === "model" ? "model" : "tool"];
      pen.fillRect(bar.x, bar.y, bar.width, bar.height);
    }
    const chosen = bars[selected - 1];
    Object.assign(pen, { globalAlpha: 1, strokeStyle: colours.text, lineWidth: 1.5 });
    if (chosen) pen.strokeRect(chosen.x - 1, chosen.y - 1.5, chosen.width + 2, chosen.height + 3);
    canvas.setAttribute("aria-label", `Timeline of ${count(bars.length, "step")}, at most ${free.length} at once`);
    fill(end, total ? duration(total) : "no times were recorded");
  }

  function under({ offsetX: x, offsetY: y }) {
    const distance = (bar) => Math.max(bar.x - x, x - bar.x - bar.width, 0) + Math.abs(bar.y + bar.height / 2 - y) / 2;
    return bars.reduce((best, bar) => (best && distance(best) <= distance(bar) ? best : bar), null)?.step;
  }
  canvas.addEventListener("click", (event) => under(event) && choose(under(event).number));
  canvas.addEventListener("mouseleave", () => fill(hint));
  canvas.addEventListener("mousemove", (event) => {
    const step = under(event);
    fill(hint, step && facts(`Step ${step.number}`, step.name, duration(step.seconds)));
  });
  const redraw = () => last && canvas.isConnected && draw(...last);
  new ResizeObserver(() => requestAnimationFrame(redraw)).observe(canvas);
  canvas.addEventListener("theme", redraw);
  return { draw, node: h(".timeline", canvas, h(".axis", h("span.key.model", "model"), h("span.key.tool", "tool"), hint, end)) };
}
