function drawFlow(flow) {
  const [width, height, gap, rowHeight] = [146, 62, 96, 86];
  const source = { name: "source", task: "your code", load: flow.source_load, column: 0 };
  const reader = { name: "reader", task: "your code", load: flow.reader_load };
  const nodes = flow.nodes.map((node) => ({ ...node }));

  // Queues between the same two stages share a line, which shows the longest wait.
  const edges = new Map();
  for (const queue of flow.queues) {
    const [from, to] = [nodes[queue.writer] ?? source, nodes[queue.reader] ?? reader];
    const key = `${queue.writer} ${queue.reader}`;
    if (!(edges.get(key)?.queue.p50_us > queue.p50_us)) edges.set(key, { from, to, queue });
  }
  const stages = [source, ...nodes, reader];
  // A stage stands to the right of all that it reads. The first guess ends the walk round a cycle.
  const place = (stage) => {
    if (stage.column !== undefined) return stage.column;
    stage.column = 0;
    const writers = [...edges.values()].filter(({ to }) => to === stage).map(({ from }) => place(from));
    return (stage.column = Math.max(0, ...writers) + 1);
  };
  reader.column = Math.max(0, ...nodes.map(place)) + 1;
  const rows = [];
  for (const stage of stages) {
    rows[stage.column] = (rows[stage.column] ?? 0) + 1;
    stage.x = 2 + stage.column * (width + gap);
    stage.y = 2 + (rows[stage.column] - 1) * rowHeight;
  }
  const skips = [...edges.values()].some(({ from, to }) => to.column > from.column + 1);
  const bottom = Math.max(...rows.filter(Boolean)) * rowHeight - (rowHeight - height) + 4;
  const svg = add(add(find("#pipeline"), "div", { class: "scroll" }), "svg", {
    width: reader.x + width + 2,
    height: bottom + (skips ? 50 : 0),
  });

  for (const { from, to, queue } of edges.values()) {
    const [x1, y1, x2, y2] = [from.x + width, from.y + height / 2, to.x, to.y + height / 2];
    // One that passes other stages goes below them.
    const y = to.column > from.column + 1 ? bottom + 24 : (y1 + y2) / 2;
    const bend = gap / 2;
    add(svg, "path", {
      class: queue.high_water >= queue.capacity ? "edge full" : "edge",
      d: `M${x1} ${y1} C${x1 + bend / 2} ${y1} ${x1 + bend / 2} ${y} ${x1 + bend} ${y} H${x2 - bend} ` +
        `C${x2 - bend / 2} ${y} ${x2 - bend / 2} ${y2} ${x2} ${y2} l-6 -4 m6 4 l-6 4`,
    });
    const label = { x: (x1 + x2) / 2, "text-anchor": "middle", class: "quiet" };
    add(svg, "text", { ...label, y: y - 7 }, queue.p50_us === null ? "N/A" : time(queue.p50_us));
    add(svg, "text", { ...label, y: y + 16 }, `${queue.high_water} of ${queue.capacity}`);
  }
  const most = Math.max(...stages.map((stage) => stage.load ?? 0));
  for (const stage of stages) {
    const group = add(svg, "g", {
      class: most > 0 && stage.load === most ? "limit" : "",
      transform: `translate(${stage.x} ${stage.y})`,
    });
    add(group, "title", {}, `${stage.name}: ${stage.task}`);
    add(group, "rect", { class: "box", width, height, rx: 6 });
    add(group, "text", { x: 8, y: 18, "font-weight": 600 }, shortened(stage.name, 17));
    add(group, "text", { x: 8, y: 34, class: "quiet" }, shortened(stage.task, 22));
    if (stage.load === null) continue;
    add(group, "rect", { class: "load", x: 8, y: 44, width: 1 + stage.load * (width - 56), height: 9 });
    add(group, "text", { x: width - 8, y: 53, "text-anchor": "end" }, percent(stage.load));
  }
}

find("#pipeline").hidden = summary.flows.length === 0;
summary.flows.forEach(drawFlow);
