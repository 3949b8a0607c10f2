// A run as a graph: files on the left, steps in the middle, hosts and alerts on the right.

const GRAPH_ROW = 46, GRAPH_NODE = 190, GRAPH_STEPS = 120;

async function graphTab(view) {
  const graph = await get(`runs/${view.id}/graph`), nodes = new Map(graph.nodes.map((node) => [node.id, node]));
  const edges = graph.edges.filter((edge) => !["HAS", "RAN", "MADE"].includes(edge.kind));
  const touches = (edge, step) => edge.source === step.id || edge.target === step.id;
  const all = graph.nodes.filter((node) => node.kind === "Step");
  const telling = new Set(edges.filter((edge) => edge.on_path || edge.kind !== "FLOWS_TO").flatMap((edge) => [edge.source, edge.target]));
  const steps = (all.length > GRAPH_STEPS ? all.filter((step) => telling.has(step.id)) : all).slice(-GRAPH_STEPS);
  const places = new Map(), free = [0, 0, 0];
  steps.forEach((step, row) => {
    places.set(step.id, [1, row]);
    for (const node of edges.filter((edge) => touches(edge, step)).flatMap((edge) => [edge.source, edge.target]).map((id) => nodes.get(id))) {
      const column = node.kind === "File" ? 0 : 2;
      if (node.kind !== "Step" && !places.has(node.id)) places.set(node.id, [column, (free[column] = Math.max(free[column], row) + 1) - 1]);
    }
  });
  const at = (id) => [places.get(id)[0] * (GRAPH_NODE + 100) + 2, places.get(id)[1] * GRAPH_ROW + 20];
  const line = (edge) => {
    const [[x1, y1], [x2, y2]] = [at(edge.source), at(edge.target)];
    const from = x1 < x2 ? x1 + GRAPH_NODE : x1, to = x1 > x2 ? x2 + GRAPH_NODE : x2, bend = x1 === x2 ? x1 - 22 - Math.min(40, (y2 - y1) / 8) : (from + to) / 2, back = x1 > x2 ? 5 : -5;
    return h(`path.${edge.on_path ? "hot" : ""}`, { d: `M${from} ${y1 + 4} C${bend} ${y1 + 4} ${bend} ${y2 - 4} ${to} ${y2 - 4} m${back} -4 l${-back} 4 l${back} 4` }, h("title", words(edge.kind).toLowerCase()));
  };
  const hot = new Set(graph.paths.flatMap((path) => path.nodes));
  const box = (id) => {
    const node = nodes.get(id), [x, y] = at(id), open = () => node.number && (location.hash = address(`runs/${view.id}`, { step: node.number }));
    return h(`g.${node.kind.toLowerCase()}Node.${hot.has(id) ? "hot" : ""}`, { onclick: open }, h("title", node.text ?? `${node.kind} ${node.label}`),
      h("rect", { x, y: y - 15, width: GRAPH_NODE, height: 30, rx: node.kind === "Step" ? 5 : 15 }), h("text", { x: x + 12, y: y + 4 }, node.label.length > 23 ? `${node.label.slice(0, 22)}…` : node.label));
  };
  const drawn = edges.filter((edge) => places.has(edge.source) && places.has(edge.target)).sort((a, b) => a.on_path - b.on_path);
  return h(".page.narrow",
    graph.paths.map((path) => h("section.card", h("h3", nodes.get(path.alert).label), h("p.route", path.nodes.map((id) => nodes.get(id).label).join(" → ")))),
    h("section.card", h("p.dim", "Files, steps, then hosts and alerts. An arrow says that data went that way.", steps.length < all.length && ` ${count(all.length - steps.length, "step")} are left out.`),
      h(".scroll", h("svg.graph", { width: 3 * GRAPH_NODE + 204, height: Math.max(steps.length, ...free) * GRAPH_ROW }, drawn.map(line), [...places.keys()].map(box)))));
}
