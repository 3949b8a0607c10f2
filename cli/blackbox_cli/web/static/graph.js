// Shows a run's Graph tab: files on the left, steps in the middle, hosts and alerts on the right.

const GRAPH_ROW_HEIGHT = 46;
const GRAPH_NODE_WIDTH = 190;
const GRAPH_COLUMN_GAP = 100;
const GRAPH_MARGIN = 2;
const GRAPH_MAX_STEPS = 120;
const GRAPH_FILE_COLUMN = 0;
const GRAPH_STEP_COLUMN = 1;
const GRAPH_OTHER_COLUMN = 2;
// These edges say what belongs to what, and not where data went.
const GRAPH_HIDDEN_EDGE_KINDS = ["HAS", "RAN", "MADE"];

/** Build the Graph tab: a card for each path that led to an alert, then the drawing. */
async function graphTab(view) {
  const graph = await getJson(`runs/${view.id}/graph`);
  const nodesById = new Map(graph.nodes.map((node) => [node.id, node]));
  const edges = graph.edges.filter((edge) => !GRAPH_HIDDEN_EDGE_KINDS.includes(edge.kind));
  const allSteps = graph.nodes.filter((node) => node.kind === "Step");
  const steps = chooseGraphSteps(allSteps, edges);
  const omittedCount = allSteps.length - steps.length;

  const caption = h(
    "p.dim",
    "Files, steps, then hosts and alerts. An arrow says that data went that way.",
    omittedCount > 0 && ` ${formatCount(omittedCount, "step")} are left out.`,
  );
  const layout = layOutGraph(steps, edges, nodesById);
  const drawing = graphDrawing(view.id, layout, edges, graph.paths);
  const pathCards = graph.paths.map((path) => alertPathCard(path, nodesById));
  return h(".page.narrow", pathCards, h("section.card", caption, h(".scroll", drawing)));
}

/** Build the card that spells out the path to an alert. */
function alertPathCard(path, nodesById) {
  const labels = path.nodes.map((id) => nodesById.get(id).label);
  return h("section.card", h("h3", nodesById.get(path.alert).label), h("p.route", labels.join(" → ")));
}

/** Choose all steps or, in a long run, the last ones that are on an alert's path or do more than pass data on. */
function chooseGraphSteps(steps, edges) {
  if (steps.length <= GRAPH_MAX_STEPS) return steps;
  const notableEdges = edges.filter((edge) => edge.on_path || edge.kind !== "FLOWS_TO");
  const notableIds = new Set(notableEdges.flatMap((edge) => [edge.source, edge.target]));
  return steps.filter((step) => notableIds.has(step.id)).slice(-GRAPH_MAX_STEPS);
}

/**
 * Give each step a row, and put every other node beside the first step that touches it, or in the next free row.
 *
 * `boxes` maps a node's id to { node, x, y }, where x is its left edge and y its middle.
 */
function layOutGraph(steps, edges, nodesById) {
  const boxes = new Map();
  const nextFreeRow = [0, 0, 0];

  function place(node, column, wantedRow) {
    const row = Math.max(nextFreeRow[column], wantedRow);
    nextFreeRow[column] = row + 1;
    const x = column * (GRAPH_NODE_WIDTH + GRAPH_COLUMN_GAP) + GRAPH_MARGIN;
    boxes.set(node.id, { node, x, y: row * GRAPH_ROW_HEIGHT + 20 });
  }

  for (const [row, step] of steps.entries()) {
    place(step, GRAPH_STEP_COLUMN, row);
    const touchingEdges = edges.filter((edge) => edge.source === step.id || edge.target === step.id);
    for (const id of touchingEdges.flatMap((edge) => [edge.source, edge.target])) {
      const node = nodesById.get(id);
      if (node.kind === "Step" || boxes.has(id)) continue;
      place(node, node.kind === "File" ? GRAPH_FILE_COLUMN : GRAPH_OTHER_COLUMN, row);
    }
  }
  const width = 3 * GRAPH_NODE_WIDTH + 2 * GRAPH_COLUMN_GAP + 2 * GRAPH_MARGIN;
  return { boxes, width, height: Math.max(...nextFreeRow) * GRAPH_ROW_HEIGHT };
}

/** Draw the boxes and the edges between them, with the paths to alerts marked and painted last. */
function graphDrawing(runId, { boxes, width, height }, edges, paths) {
  const idsOnPath = new Set(paths.flatMap((path) => path.nodes));
  const arrows = edges
    .filter((edge) => boxes.has(edge.source) && boxes.has(edge.target))
    .sort((first, second) => first.on_path - second.on_path)
    .map((edge) => graphArrow(edge, boxes.get(edge.source), boxes.get(edge.target)));
  const shapes = [...boxes.values()].map((box) => graphBox(runId, box, idsOnPath.has(box.node.id)));
  return h("svg.graph", { width, height }, arrows, shapes);
}

/** Draw an edge between the facing sides of two boxes or, within one column, as a loop to their left. */
function graphArrow(edge, source, target) {
  const pointsRight = source.x < target.x;
  const pointsLeft = source.x > target.x;
  const startX = pointsRight ? source.x + GRAPH_NODE_WIDTH : source.x;
  const endX = pointsLeft ? target.x + GRAPH_NODE_WIDTH : target.x;
  const startY = source.y + 4;
  const endY = target.y - 4;
  let bendX = (startX + endX) / 2;
  if (source.x === target.x) bendX = source.x - 22 - Math.min(40, (target.y - source.y) / 8);

  const curve = `M${startX} ${startY} C${bendX} ${startY} ${bendX} ${endY} ${endX} ${endY}`;
  const arrowhead = pointsLeft ? "m5 -4 l-5 4 l5 4" : "m-5 -4 l5 4 l-5 4";
  const tooltip = h("title", humanize(edge.kind).toLowerCase());
  return h(edge.on_path ? "path.hot" : "path", { d: `${curve} ${arrowhead}` }, tooltip);
}

/** Draw a node as a labelled box, which opens its step if it has one. */
function graphBox(runId, { node, x, y }, isOnPath) {
  function openStep() {
    if (node.number) navigate(`runs/${runId}`, { step: node.number });
  }
  return h(
    `g.${node.kind.toLowerCase()}Node.${isOnPath ? "hot" : ""}`,
    { onclick: openStep },
    h("title", node.text ?? `${node.kind} ${node.label}`),
    h("rect", { x, y: y - 15, width: GRAPH_NODE_WIDTH, height: 30, rx: node.kind === "Step" ? 5 : 15 }),
    h("text", { x: x + 12, y: y + 4 }, truncate(node.label, 23)),
  );
}
