// Each flow as a diagram: a box for each stage with its load, and a line for each queue.
const BOX_WIDTH = 146;
const BOX_HEIGHT = 62;
const COLUMN_GAP = 96;
const ROW_GAP = 24;

// Queues between the same two stages share a line, which shows the longest wait.
function edgesOf(queues, nodes, source, reader) {
  const edges = new Map();
  for (const queue of queues) {
    const key = `${queue.writer} ${queue.reader}`;
    if (edges.get(key)?.queue.p50_us > queue.p50_us) continue;
    edges.set(key, { from: nodes[queue.writer] ?? source, to: nodes[queue.reader] ?? reader, queue });
  }
  return [...edges.values()];
}

// A stage stands to the right of all that it reads.
function columnOf(stage, edges) {
  if (stage.column !== undefined) return stage.column;
  // This first value ends the recursion round a cycle.
  stage.column = 0;
  const writers = edges.filter(({ to }) => to === stage).map(({ from }) => columnOf(from, edges));
  stage.column = Math.max(0, ...writers) + 1;
  return stage.column;
}

// Gives each stage its x and y, and returns the height that they take.
function placeStages(stages) {
  const rowsInColumn = new Map();
  for (const stage of stages) {
    const row = rowsInColumn.get(stage.column) ?? 0;
    rowsInColumn.set(stage.column, row + 1);
    stage.x = 2 + stage.column * (BOX_WIDTH + COLUMN_GAP);
    stage.y = 2 + row * (BOX_HEIGHT + ROW_GAP);
  }
  return Math.max(...stages.map((stage) => stage.y)) + BOX_HEIGHT + 2;
}

const skipsAColumn = ({ from, to }) => to.column > from.column + 1;

function drawEdge(svg, edge, bottom, bottleneck) {
  const { from, to, queue } = edge;
  const x1 = from.x + BOX_WIDTH;
  const y1 = from.y + BOX_HEIGHT / 2;
  const x2 = to.x;
  const y2 = to.y + BOX_HEIGHT / 2;
  // One that passes other stages goes below them.
  const y = skipsAColumn(edge) ? bottom + ROW_GAP : (y1 + y2) / 2;
  const bend = COLUMN_GAP / 2;
  const firstCurve = `C${x1 + bend / 2} ${y1} ${x1 + bend / 2} ${y} ${x1 + bend} ${y}`;
  const secondCurve = `C${x2 - bend / 2} ${y} ${x2 - bend / 2} ${y2} ${x2} ${y2}`;
  const arrowhead = "l-6 -4 m6 4 l-6 4";
  // A batch's results fill the queues behind it for a moment, which holds nothing up.
  const holdsUp = to === bottleneck && queue.high_water >= queue.capacity;
  add(svg, "path", {
    class: holdsUp ? "edge full" : "edge",
    d: `M${x1} ${y1} ${firstCurve} H${x2 - bend} ${secondCurve} ${arrowhead}`,
  });
  const label = { x: (x1 + x2) / 2, "text-anchor": "middle", class: "quiet" };
  add(svg, "text", { ...label, y: y - 7 }, queue.p50_us === null ? "N/A" : time(queue.p50_us));
  add(svg, "text", { ...label, y: y + 16 }, `${queue.mean_depth.toFixed(queue.mean_depth < 10 ? 1 : 0)} of ${queue.capacity}`);
}

function drawStage(svg, stage, bottleneck) {
  const group = add(svg, "g", {
    class: stage === bottleneck ? "limit" : "",
    transform: `translate(${stage.x} ${stage.y})`,
  });
  add(group, "title", {}, `${stage.name}: ${stage.task}`);
  add(group, "rect", { class: "box", width: BOX_WIDTH, height: BOX_HEIGHT, rx: 6 });
  add(group, "text", { x: 8, y: 18, "font-weight": 600 }, shortened(stage.name, 17));
  add(group, "text", { x: 8, y: 34, class: "quiet" }, shortened(stage.task, 22));
  if (stage.load === null) return;
  add(group, "rect", { class: "load", x: 8, y: 44, width: 1 + stage.load * (BOX_WIDTH - 56), height: 9 });
  add(group, "text", { x: BOX_WIDTH - 8, y: 53, "text-anchor": "end" }, percent(stage.load));
}

function drawFlow(flow) {
  const source = { name: "source", task: "your code", load: flow.source_load, column: 0 };
  const reader = { name: "reader", task: "your code", load: flow.reader_load };
  const nodes = flow.nodes.map((node) => ({ ...node }));
  const edges = edgesOf(flow.queues, nodes, source, reader);
  reader.column = Math.max(0, ...nodes.map((node) => columnOf(node, edges))) + 1;
  const stages = [source, ...nodes, reader];
  const bottom = placeStages(stages);

  const frame = add(find("#pipeline"), "div", { class: "scroll" });
  const svg = add(frame, "svg", {
    width: reader.x + BOX_WIDTH + 2,
    height: bottom + (edges.some(skipsAColumn) ? 50 : 0),
  });
  const highestLoad = Math.max(...stages.map((stage) => stage.load ?? 0));
  const bottleneck = stages.find((stage) => highestLoad > 0 && stage.load === highestLoad);
  for (const edge of edges) drawEdge(svg, edge, bottom, bottleneck);
  for (const stage of stages) drawStage(svg, stage, bottleneck);
}

find("#pipeline").hidden = summary.flows.length === 0;
summary.flows.forEach(drawFlow);
