// The profile's data, and what all parts of the page use to draw it.
const { summary, timeline } = JSON.parse(document.getElementById("data").textContent);
const find = (selector) => document.querySelector(selector);
const SVG_TAGS = new Set(["svg", "g", "rect", "text", "path", "line", "circle", "title"]);

// Names come from users, so they only ever go into the page as text.
function add(parent, tag, attributes = {}, text = "") {
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

function threeDigits(value) {
  if (value < 10) return value.toFixed(2);
  return value.toFixed(value < 100 ? 1 : 0);
}

const percent = (share) => `${(100 * share).toFixed(0)}%`;
const shortened = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

function time(microseconds) {
  if (microseconds < 999.5) return `${threeDigits(microseconds)} µs`;
  return microseconds < 999500 ? `${threeDigits(microseconds / 1e3)} ms` : `${threeDigits(microseconds / 1e6)} s`;
}

find("#facts").textContent = [
  summary.program,
  time(summary.duration_us),
  summary.peak &&
    `peak on ${summary.peak.threads} threads: ${threeDigits(summary.peak.gflops)} GFLOP/s and ` +
      `${threeDigits(summary.peak.gigabytes_per_second)} GB/s`,
  summary.gpu_peak &&
    `on the GPU: ${threeDigits(summary.gpu_peak.gflops)} GFLOP/s and ` +
      `${threeDigits(summary.gpu_peak.gigabytes_per_second)} GB/s`,
  `${summary.lost_events} events lost`,
].filter(Boolean).join(" · ");
