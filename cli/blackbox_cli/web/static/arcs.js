// Chooses and draws the arcs beside the list of steps, which show which step used whose output.
//
// An arc is { source, user, kind }: two step numbers, and the class "near", "far" or "onward".

const MAX_UPSTREAM_ARCS = 40;
const MAX_ONWARD_ARCS = 20;
const MAX_STEPS_ALONG_VALUE = 200;
// The x at which arcs meet the rows.
const ARC_EDGE = 36;

/** List the arcs into a step from all that it rests on, then those to the steps that use it. */
function arcsAroundStep(steps, selected) {
  const upstream = [];
  // A breadth-first walk: the loop also visits the steps that it appends.
  const queue = [selected];
  for (const user of queue) {
    if (upstream.length >= MAX_UPSTREAM_ARCS) break;
    for (const source of steps[user - 1]?.uses ?? []) {
      upstream.push({ source, user, kind: user === selected ? "near" : "far" });
      if (!queue.includes(source)) queue.push(source);
    }
  }
  const onward = stepsThatUse(steps, selected)
    .slice(0, MAX_ONWARD_ARCS)
    .map((step) => ({ source: selected, user: step.number, kind: "onward" }));
  // Reversed, so that the near arcs are painted over the far ones.
  return [...upstream.reverse(), ...onward];
}

/** List an arc into each step that holds a value, from the last holder that it uses or else the holder before it. */
function arcsAlongValue(steps, holders) {
  return holders.slice(1, MAX_STEPS_ALONG_VALUE).map((user, index) => {
    const previousHolder = holders[index];
    const usedHolder = steps[user - 1].uses.findLast((number) => holders.includes(number));
    return { source: usedHolder ?? previousHolder, user, kind: "near" };
  });
}

/** List the steps that use the output of the given step. */
function stepsThatUse(steps, number) {
  return steps.filter((step) => step.uses.includes(number));
}

/** Draw an arc as a curve from a dot to an arrowhead, which bulges further the more steps it spans. */
function arcShape({ source, user, kind }, yOfStep) {
  const startY = yOfStep(source) + 3;
  const endY = yOfStep(user) - 3;
  const bulgeX = ARC_EDGE - Math.min(44, 14 + 9 * Math.log2(1 + Math.abs(user - source)));
  const curve = `M${ARC_EDGE} ${startY} C${bulgeX} ${startY} ${bulgeX} ${endY} ${ARC_EDGE - 2} ${endY}`;
  const arrowhead = "m-4 -3.5 l4 3.5 l-4 3.5";
  return h(`g.${kind}`, h("path", { d: `${curve} ${arrowhead}` }), h("circle", { cx: ARC_EDGE, cy: startY, r: 2 }));
}
