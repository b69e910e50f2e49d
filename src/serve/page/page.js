// A card for each model, and its load once a second. All text from the server goes in as text.

const HISTORY_SECONDS = 60;
const byId = (id) => document.getElementById(id);
const rounded = (number) => number.toLocaleString("en", number >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 2 });
const readableTime = (seconds) => (seconds >= 1 ? `${rounded(seconds)} s` : `${rounded(seconds * 1e3)} ms`);

// It is kept only as long as the page is open.
let apiKey = null;
const send = (path, options = {}) => fetch(path, { ...options, headers: apiKey ? { Authorization: `Bearer ${apiKey}` } : {} });

class Card {
  constructor(model) {
    this.element = byId("model").content.firstElementChild.cloneNode(true);
    this.rates = Array(HISTORY_SECONDS).fill(0);
    const isLanguage = model.kind === "language model";
    for (const part of this.element.querySelectorAll(isLanguage ? ".for-tensors" : ".for-language")) part.hidden = true;

    const notes = [model.kind];
    if (model.version !== 1 || !model.is_newest) notes.push(`version ${model.version}`);
    if (model.max_batch) notes.push(`batches of up to ${model.max_batch} requests`);
    this.show("h2", model.name);
    this.show(".kind", notes.join(" · "));
    for (const port of model.inputs) this.addPort("Input", port);
    for (const port of model.outputs) this.addPort("Output", port);
    this.show(".curl", curlLine(model, Boolean(apiKey)));
    this.find(".copy").onclick = () => {
      getSelection().selectAllChildren(this.find(".curl"));
      navigator.clipboard?.writeText(this.find(".curl").textContent);
    };
    if (isLanguage) new Chat(this.find(".chat"), model.name, send);
  }

  find(selector) {
    return this.element.querySelector(selector);
  }

  show(selector, text) {
    this.find(selector).textContent = text;
  }

  addPort(role, port) {
    const shape = `[${port.shape.map((size) => (size < 0 ? "any" : size)).join(", ")}]`;
    const row = this.find("tbody").insertRow();
    for (const text of [role, port.name, ...(port.is_declared ? [port.datatype, shape] : ["any", "any"])])
      row.insertCell().textContent = text;
  }

  update(model) {
    const now = { ...model, time: performance.now() / 1e3 };
    const before = this.last ?? { ...now, time: now.time - 1 };
    const gain = (key) => Math.max(now[key] - before[key], 0);
    this.last = now;
    this.rates = [...this.rates.slice(1), gain("answered") / gain("time")];

    this.show(".rate", rounded(this.rates.at(-1)));
    this.show(".token-rate", rounded(gain("tokens") / gain("time")));
    if (gain("answered") > 0) this.show(".latency", readableTime(gain("seconds") / gain("answered")));
    else if (now.answered > 0) this.show(".latency", readableTime(now.seconds / now.answered));
    for (const key of ["open", "answered", "failed"]) this.show(`.${key}`, now[key].toLocaleString("en"));
    const top = Math.max(...this.rates, 1);
    this.find("polyline").setAttribute("points", this.rates.map((rate, second) => `${second},${20 - (20 * rate) / top}`).join(" "));
  }
}

let cards = [];
let layout = "";

function draw(status) {
  // The server may have been started again with other models.
  const newLayout = JSON.stringify(status.models.map(({ name, version, inputs, outputs }) => [name, version, inputs, outputs]));
  if (newLayout !== layout) {
    layout = newLayout;
    cards = status.models.map((model) => new Card(model));
    byId("models").replaceChildren(...cards.map((card) => card.element));
  }
  status.models.forEach((model, index) => cards[index].update(model));
  Object.assign(byId("state"), { className: "quiet", textContent: `${status.version} on ${location.host}` });
}

async function refresh() {
  try {
    const response = await send("status");
    if (!response.ok) throw new Error();
    draw(await response.json());
  } catch {
    Object.assign(byId("state"), { className: "error", textContent: "The server does not answer." });
  }
  setTimeout(refresh, 1000);
}

function begin(status) {
  draw(status);
  setTimeout(refresh, 1000);
}

byId("login").onsubmit = async (event) => {
  event.preventDefault();
  apiKey = byId("key").value.trim();
  const response = await send("status").catch(() => null);
  if (!response?.ok) {
    byId("login-error").textContent = response ? "That is not the key." : "The key could not be sent.";
    return;
  }
  byId("login").hidden = true;
  begin(await response.json());
};

const firstStatus = JSON.parse(byId("status").textContent);
// A link cannot carry the key.
byId("metrics").hidden = !firstStatus;
byId("login").hidden = Boolean(firstStatus);
if (firstStatus) begin(firstStatus);
