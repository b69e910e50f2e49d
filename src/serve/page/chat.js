// The chat box of a language model.

// The text of each event of a streamed answer.
async function* answerPieces(response) {
  if (!response.ok) throw new Error((await response.json()).error.message);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    const events = (unread + part.value).split("\n\n");
    unread = events.pop();
    for (const event of events) {
      const data = event.slice("data: ".length);
      if (data === "[DONE]") return;
      const chunk = JSON.parse(data);
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk.choices[0].delta.content ?? "";
    }
  }
  throw new Error("The answer was cut off.");
}

class Chat {
  constructor(box, model, send) {
    this.find = (selector) => box.querySelector(selector);
    this.model = model;
    this.send = send;
    this.messages = [];
    const form = this.find("form");
    form.onsubmit = (event) => {
      event.preventDefault();
      if (!this.running) this.ask();
    };
    this.find("textarea").onkeydown = (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      form.requestSubmit();
    };
    this.find(".stop").onclick = () => this.running?.abort();
    this.find(".clear").onclick = () => {
      this.running?.abort();
      this.messages = [];
      this.find(".turns").replaceChildren();
    };
  }

  addTurn(kind, text) {
    const turn = Object.assign(document.createElement("li"), { className: kind, textContent: text });
    this.find(".turns").append(turn);
    return turn;
  }

  setRunning(controller) {
    this.running = controller;
    this.find(".send").hidden = Boolean(controller);
    this.find(".stop").hidden = !controller;
  }

  async ask() {
    const [field, turns, history] = [this.find("textarea"), this.find(".turns"), this.messages];
    const question = { role: "user", content: field.value };
    field.value = "";
    this.addTurn("user", question.content);
    const answer = this.addTurn("assistant", "");
    this.setRunning(new AbortController());
    try {
      const body = JSON.stringify({ model: this.model, messages: [...history, question], stream: true });
      const response = await this.send("v1/chat/completions", { method: "POST", body, signal: this.running.signal });
      for await (const piece of answerPieces(response)) {
        answer.append(piece);
        turns.scrollTop = turns.scrollHeight;
      }
    } catch (error) {
      if (error.name !== "AbortError") this.addTurn("error", error.message);
    }
    if (answer.textContent) history.push(question, { role: "assistant", content: answer.textContent });
    else answer.remove();
    this.setRunning(null);
  }
}
