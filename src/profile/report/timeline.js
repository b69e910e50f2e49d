// The events as bars on a canvas, which can be zoomed, dragged, and narrowed to one message.
const LABEL_WIDTH = 170;
const AXIS_HEIGHT = 22;
const ROW_HEIGHT = 16;
const DEEPEST_ROW = 9;
const TALLEST_CANVAS = 8000;
// In microseconds. A bar's end is a sum, which rounding may put just after the next bar's start.
const ROUNDING_SLACK = 0.002;

const canvas = find("canvas");
const bars = timeline.bars.map(([start, duration, lane, isWait, name, category, details, messages]) => ({
  start, end: start + duration, isWait, messages,
  lane: timeline.texts[lane], name: timeline.texts[name],
  category: timeline.texts[category], details: timeline.texts[details],
}));

// Threads come first, with nested events on rows below each other. A queue's waits share one row.
function layOut() {
  const lanes = new Map();
  for (const bar of [...bars].sort((a, b) => a.isWait - b.isWait)) {
    const key = `${bar.isWait} ${bar.lane}`;
    if (!lanes.has(key)) lanes.set(key, { name: bar.lane, open: [], rows: 1, bars: [] });
    const lane = lanes.get(key);
    while (lane.open.length > 0 && lane.open.at(-1).end <= bar.start + ROUNDING_SLACK) lane.open.pop();
    bar.row = bar.isWait ? 0 : Math.min(lane.open.length, DEEPEST_ROW);
    bar.parent = bar.isWait ? undefined : lane.open.at(-1);
    if (!bar.isWait) lane.open.push(bar);
    lane.rows = Math.max(lane.rows, bar.row + 1);
    lane.bars.push(bar);
  }
  let y = AXIS_HEIGHT;
  for (const lane of lanes.values()) {
    lane.y = y;
    for (const bar of lane.bars) bar.y = y + 2 + bar.row * ROW_HEIGHT;
    y += lane.rows * ROW_HEIGHT + 4;
  }
  return { lanes: [...lanes.values()], height: Math.min(y, TALLEST_CANVAS) };
}

const extent = (shownBars) => [shownBars[0].start, shownBars.reduce((end, bar) => Math.max(end, bar.end), shownBars[0].start + 1)];
const { lanes, height } = layOut();
const whole = bars.length > 0 ? extent(bars) : [0, 1];
// The times at the edges of the view, and the id of the message that is picked out.
let [from, to] = whole;
let followed = null;
const plotWidth = () => canvas.clientWidth - LABEL_WIDTH;
const xOf = (at) => LABEL_WIDTH + ((at - from) / (to - from)) * plotWidth();
const timeAt = (x) => from + ((x - LABEL_WIDTH) / plotWidth()) * (to - from);

// A bar that is about no message, such as a kernel's, goes with the bar around it.
function isFollowed(bar) {
  if (bar === undefined) return false;
  return bar.messages.length > 0 ? bar.messages.includes(followed) : isFollowed(bar.parent);
}

function unitForStep(microseconds) {
  if (microseconds >= 1e5) return [1e6, "s"];
  return microseconds >= 10 ? [1e3, "ms"] : [1, "µs"];
}

function drawAxis(context, colour) {
  const rough = ((to - from) * 110) / plotWidth();
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const [unit, name] = unitForStep(step);
  for (let at = Math.ceil(from / step) * step; at < to; at += step) {
    context.fillStyle = colour("line");
    context.fillRect(xOf(at), 0, 1, height);
    context.fillStyle = colour("quiet");
    context.fillText(`${Number((at / unit).toPrecision(12))} ${name}`, xOf(at) + 3, 14);
  }
}

function drawBars(context, colour, shownBars) {
  // Bars that fall on a pixel which is already drawn are skipped.
  const drawnTo = new Map();
  for (const bar of shownBars) {
    const left = Math.max(xOf(bar.start), LABEL_WIDTH);
    const right = Math.min(xOf(bar.end), canvas.clientWidth);
    if (bar.end < from || bar.start > to || right <= (drawnTo.get(bar.y) ?? 0)) continue;
    const width = Math.max(right - left - 0.5, 1);
    drawnTo.set(bar.y, left + width);
    context.fillStyle = colour(bar.category);
    context.fillRect(left, bar.y, width, ROW_HEIGHT - 1);
    context.fillStyle = colour("text");
    if (width > 30 && !bar.isWait) context.fillText(shortened(bar.name, width / 6.8), left + 3, bar.y + 11);
  }
}

function draw() {
  const style = getComputedStyle(canvas);
  const colours = {};
  const colour = (name) => {
    colours[name] ??= style.getPropertyValue(`--${name}`);
    return colours[name];
  };
  canvas.style.height = `${height}px`;
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  if (plotWidth() <= 0) return;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = "11px system-ui, sans-serif";
  drawAxis(context, colour);
  for (const lane of lanes) {
    context.fillStyle = colour("line");
    context.fillRect(0, lane.y, canvas.clientWidth, 1);
    context.fillStyle = colour("text");
    context.fillText(shortened(lane.name, 26), 4, lane.y + 14);
  }
  context.globalAlpha = followed === null ? 1 : 0.2;
  drawBars(context, colour, followed === null ? bars : bars.filter((bar) => !bar.isWait));
  context.globalAlpha = 1;
  if (followed !== null) drawBars(context, colour, bars.filter(isFollowed));
  find("#window").textContent = `${time(to - from)} shown, from ${time(from)}`;
}

function show(start, span) {
  span = Math.min(Math.max(span, 1), whole[1] - whole[0]);
  from = Math.min(Math.max(start, whole[0]), whole[1] - span);
  to = from + span;
  draw();
}

const zoom = (factor, centre = (from + to) / 2) => show(centre - (centre - from) * factor, (to - from) * factor);

function showTooltip(event) {
  const slack = (2 * (to - from)) / plotWidth();
  const at = timeAt(event.offsetX);
  const bar = bars.findLast(({ y, start, end }) =>
    event.offsetY >= y && event.offsetY < y + ROW_HEIGHT && at >= start - slack && at <= end + slack);
  const tip = find("#tip");
  tip.hidden = !bar || event.offsetX < LABEL_WIDTH;
  if (tip.hidden) return;
  const details = Object.entries(JSON.parse(bar.details)).map(([name, value]) => `${name}: ${value}`);
  const messages = bar.messages.length > 0 ? [`message ${bar.messages.join(", ")}`] : [];
  tip.textContent = [bar.name, `${bar.category}, ${time(bar.end - bar.start)}`, ...messages, ...details].join("\n");
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 4)}px`;
}

find("#zoom-in").onclick = () => zoom(0.5);
find("#zoom-out").onclick = () => zoom(2);
find("#zoom-all").onclick = () => show(0, Infinity);
find("#message").oninput = ({ target }) => {
  followed = target.value === "" ? null : Number(target.value);
  const messageBars = bars.filter((bar) => bar.messages.includes(followed));
  const [start, end] = messageBars.length > 0 ? extent(messageBars) : whole;
  show(start - 0.02 * (end - start), 1.04 * (end - start));
};
canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  zoom(Math.exp(Math.sign(event.deltaY) * 0.25), timeAt(Math.max(event.offsetX, LABEL_WIDTH)));
}, { passive: false });
canvas.onpointermove = (event) => {
  const isDragging = event.buttons === 1;
  if (isDragging) {
    show(from - (event.movementX / plotWidth()) * (to - from), to - from);
  } else {
    showTooltip(event);
  }
};
canvas.onpointerleave = () => {
  find("#tip").hidden = true;
};
canvas.onkeydown = ({ key }) => {
  const direction = { ArrowLeft: -1, ArrowRight: 1 }[key];
  if (direction) show(from + (direction * (to - from)) / 4, to - from);
};
addEventListener("resize", draw);
matchMedia("(prefers-color-scheme: dark)").onchange = draw;

for (const category of new Set(bars.map((bar) => bar.category))) {
  add(find("#legend"), "span", { style: `background: var(--${category})` }, category);
}
if (timeline.left_out > 0) {
  find("#timeline-help").append(` The last ${timeline.left_out} events are only in msprof_*.json, which Perfetto opens.`);
}
find("#follow").hidden = summary.flows.length === 0;
find("#timeline").hidden = bars.length === 0;
draw();
