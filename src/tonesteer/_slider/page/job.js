// One call at a time to Gradio's queue, with its status line, progress bar and Stop button.

const REFUSALS = {
  413: "That is too much to send. Shorten it.",
  503: "Too many people are waiting. Try again in a minute.",
};
const LOST = "The server cannot be reached. Check that it is running, and try again.";
const BROKE = "The server failed. Its log says why.";

export class Job {
  #run = null;

  constructor(name, element) {
    this.name = name;
    [this.line, this.bar, this.button] = element.children;
    this.button.onclick = () => this.end("Stopped.");
  }

  get running() {
    return this.#run !== null;
  }

  /** Call the server with these strings. `show` gets each view, and `done` gets the last. */
  async start(data, { show, done }) {
    this.end("Waiting…");
    const run = (this.#run = { show, done });
    this.bar.hidden = this.button.hidden = false;
    this.bar.removeAttribute("value");
    const fail = (message) => this.#run === run && this.fail(message);
    let id;
    try {
      const response = await fetch(`gradio_api/call/${this.name}`, {
        method: "POST",
        headers: { "Content-Type": "application/json" },
        body: JSON.stringify({ data }),
      });
      if (!response.ok) return fail(REFUSALS[response.status] ?? BROKE);
      id = (await response.json()).event_id;
    } catch {
      return fail(LOST);
    }
    // The server drops a call when its stream closes, so even a replaced call opens one.
    run.events = new EventSource(`gradio_api/queue/data?session_hash=${id}`);
    run.events.onerror = () => {
      run.events.close();
      fail(LOST);
    };
    run.events.onmessage = ({ data }) => {
      if (this.#run === run) this.#receive(run, JSON.parse(data));
      else run.events.close();
    };
  }

  end(message = "") {
    const events = this.#run?.events;
    if (events?.readyState === EventSource.OPEN) events.close();
    this.#run = null;
    this.bar.hidden = this.button.hidden = true;
    this.line.className = "";
    this.line.textContent = message;
  }

  fail(message) {
    this.end(message);
    this.line.className = "error";
  }

  #receive(run, event) {
    const view = event.output?.data?.[0];
    if (event.msg === "unexpected_error") return this.fail(LOST);
    if (event.success === false) return this.fail(BROKE);
    if (view?.error) return this.fail(view.error);
    if (event.msg === "estimation" && event.rank !== null) {
      this.line.textContent = `Number ${event.rank + 1} in the queue…`;
    } else if (event.msg === "process_starts") {
      this.line.textContent = "Starting…";
    } else if (event.msg === "process_completed") {
      this.end();
      run.done?.(view);
    } else if (event.msg === "progress") {
      // Of nested bars, the outermost measures the step. At 0 it may have only one part.
      const [bar] = event.progress_data;
      if (bar?.index) this.bar.value = bar.index / bar.length;
      else this.bar.removeAttribute("value");
    } else if (view?.status && `${view.status}…` !== this.line.textContent) {
      this.line.textContent = `${view.status}…`;
    }
    if (view) run.show?.(view);
  }
}
