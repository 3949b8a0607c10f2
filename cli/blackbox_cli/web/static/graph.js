// Shows a run's Graph tab: files on the left, steps in the middle, hosts and alerts on the right.
// A narrow screen has no room for that, and lists what each step touched instead.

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
// What each kind of edge says that a step does with the node at its other end.
const GRAPH_EDGE_VERBS = { READ_BY: "reads", WRITES: "writes", NAMES: "names", REACHES: "reaches", RAISED: "raises" };
const GRAPH_LABEL_LENGTH = 23;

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
    h("span.graph-wide", "Files, steps, then hosts and alerts. An arrow is data or a request going that way. "),
    h("span.graph-narrow", "The steps that touch a file or a host. "),
    edges.some((edge) => edge.kind === "NAMES") && [
      h("span.graph-wide", "A dashed line is a file that a step names"),
      h("span.graph-narrow", "A step “names” a file"),
      " where it is not known whether it reads or writes it.",
    ],
    omittedCount > 0 && ` Left out: ${formatCount(omittedCount, "step")}.`,
  );
  const layout = layOutGraph(steps, edges, nodesById);
  const contacts = contactsByStep(edges, nodesById);
  const drawing = h(".scroll.graph-wide", graphDrawing(view.id, layout, edges, graph.paths, contacts));
  const pathCards = graph.paths.map((path) => alertPathCard(view.id, path, nodesById));
  return h(".page.narrow", pathCards, h("section.card", caption, drawing, contactList(view.id, steps, contacts)));
}

/** Build the card that spells out the path to an alert. */
function alertPathCard(runId, path, nodesById) {
  const alert = nodesById.get(path.alert);
  const stops = path.nodes.map((id, index) => {
    const { kind, label, number } = nodesById.get(id);
    const stop = kind === "Step" ? runLink(runId, { step: number }, label) : h("code", label);
    return [index > 0 && " → ", stop];
  });
  const heading = h("h2", capitalize(humanize(alert.label)));
  return h("section.card.graph-path", heading, h("p", namesAsCode(alert.text)), h("p.route", stops));
}

/** Return, by the id of a step, what it does with files, hosts and alerts, each as a `verb` and a `label`. */
function contactsByStep(edges, nodesById) {
  const verbs = Object.keys(GRAPH_EDGE_VERBS);
  const contacts = edges
    .filter((edge) => verbs.includes(edge.kind))
    .sort((one, other) => verbs.indexOf(one.kind) - verbs.indexOf(other.kind))
    .map(({ source, kind, target }) => {
      const [step, other] = kind === "READ_BY" ? [target, source] : [source, target];
      return { step, verb: GRAPH_EDGE_VERBS[kind], label: nodesById.get(other).label };
    });
  return Map.groupBy(contacts, ({ step }) => step);
}

/** Build the list that stands for the drawing on a narrow screen. */
function contactList(runId, steps, contacts) {
  const touching = steps.filter((step) => contacts.has(step.id));
  if (touching.length === 0) return h("p.graph-narrow", "No step does.");
  const items = touching.map((step) => {
    const rows = contacts.get(step.id).map(({ verb, label }) => [verb, h("code", label)]);
    return h("li", runLink(runId, { step: step.number }, step.label), definitionList(rows));
  });
  return h("ol.graph-list.graph-narrow", items);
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
function graphDrawing(runId, { boxes, width, height }, edges, paths, contacts) {
  const idsOnPath = new Set(paths.flatMap((path) => path.nodes));
  const arrows = edges
    .filter((edge) => boxes.has(edge.source) && boxes.has(edge.target))
    .sort((first, second) => first.on_path - second.on_path)
    .map((edge) => graphArrow(edge, boxes.get(edge.source), boxes.get(edge.target)));
  const shapes = [...boxes.values()].map((box) => {
    return graphBox(runId, box, idsOnPath.has(box.node.id), contacts.get(box.node.id) ?? []);
  });
  return h("svg.graph", { width, height, role: "group", "aria-label": "Files, steps and hosts" }, arrows, shapes);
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
  const tooltip = h("title", humanize(edge.kind).toLowerCase());
  if (edge.kind === "NAMES") return h("path.undirected", { d: curve }, tooltip);
  const arrowhead = pointsLeft ? "m5 -4 l-5 4 l5 4" : "m-5 -4 l5 4 l-5 4";
  return h(edge.on_path ? "path.hot" : "path", { d: `${curve} ${arrowhead}` }, tooltip);
}

/** Draw a node as a labelled box. A step's is a link, whose name spells out its `contacts`. */
function graphBox(runId, { node, x, y }, isOnPath, contacts) {
  const openStep = () => navigate(`runs/${runId}`, { step: node.number });
  const name = [`Step ${node.label}`, ...contacts.map(({ verb, label }) => `${verb} ${label}`)].join(", ");
  const asLink = { role: "link", tabindex: 0, "aria-label": name, onclick: openStep, onkeydown: onEnter(openStep) };
  // A path is told from others by its end.
  const isLongPath = node.kind === "File" && node.label.length > GRAPH_LABEL_LENGTH;
  let label = truncate(node.label, GRAPH_LABEL_LENGTH);
  if (isLongPath) label = `…${node.label.slice(1 - GRAPH_LABEL_LENGTH)}`;
  return h(
    `g.${node.kind.toLowerCase()}Node.${isOnPath ? "hot" : ""}`,
    node.kind === "Step" && asLink,
    h("title", node.text ?? `${node.kind} ${node.label}`),
    h("rect", { x, y: y - 15, width: GRAPH_NODE_WIDTH, height: 30, rx: node.kind === "Step" ? 5 : 15 }),
    h("text", { x: x + 12, y: y + 4 }, label),
  );
}
