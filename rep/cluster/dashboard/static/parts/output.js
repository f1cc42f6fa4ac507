// <live-output src>: follows a stream of text. It scrolls along only while the reader is at the end.
// An `endless` stream ends only because the cluster is going away, so it is asked for again.

const MAX_CHARS = 1_000_000;
const RETRY_MS = 1000;
const ESCAPES = /\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\))/g;
const UNFINISHED_ESCAPE = /\x1b(\[[0-?]{0,40})?$/;
const CONTROLS = /[\x00-\x08\x0b-\x1f\x7f]/g;

class LiveOutput extends HTMLElement {
  #stop = null;
  #pending = [];
  #chars = 0;
  #whole = true;

  // A hidden tab lets go, since a browser has only six connections to a host.
  #onVisibility = () => {
    this.#stop?.abort();
    if (!document.hidden && this.dataset.state !== "ended") this.#follow();
  };

  connectedCallback() {
    document.addEventListener("visibilitychange", this.#onVisibility);
    this.#onVisibility();
  }

  disconnectedCallback() {
    document.removeEventListener("visibilitychange", this.#onVisibility);
    this.#stop?.abort();
  }

  async #follow() {
    const { signal } = (this.#stop = new AbortController());
    while (!signal.aborted) {
      try {
        const response = await fetch(this.getAttribute("src"), { signal });
        this.dataset.state = response.ok ? "following" : "absent";
        if (response.ok) {
          await this.#read(response.body.pipeThrough(new TextDecoderStream()).getReader());
          if (!this.hasAttribute("endless")) {
            this.dataset.state = "ended";
            return;
          }
        }
      } catch {
        // The frame says that the cluster is away.
      }
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  }

  /** Every stream starts from the beginning, so what is shown already is passed over. */
  async #read(reader) {
    this.#flush();
    if (!this.#whole) this.#clear();
    const shown = this.textContent;
    let [matched, held] = [0, ""];
    for (let part; !(part = await reader.read()).done; ) {
      const raw = held + part.value;
      held = raw.slice(-50).match(UNFINISHED_ESCAPE)?.[0] ?? "";
      let text = raw.slice(0, raw.length - held.length).replace(ESCAPES, "").replace(CONTROLS, "");
      const overlap = shown.slice(matched, matched + text.length);
      if (text.startsWith(overlap)) {
        [matched, text] = [matched + overlap.length, text.slice(overlap.length)];
      } else {
        this.#clear();
        [matched, text] = [shown.length, shown.slice(0, matched) + text];
      }
      if (text && this.#pending.push(text) === 1) setTimeout(() => this.#flush(), 50);
    }
    this.#flush();
  }

  #clear() {
    this.replaceChildren();
    [this.#chars, this.#whole] = [0, true];
  }

  #flush() {
    const text = this.#pending.splice(0).join("");
    if (!text) return;
    const atEnd = this.scrollHeight - this.scrollTop - this.clientHeight < 24;
    // In blocks of whole lines, so that new text does not lay all the old out again.
    for (const piece of text.slice(-MAX_CHARS).match(/[^]{1,20000}(?<=\n)|[^]{1,20000}/g)) {
      const last = this.lastChild?.textContent;
      const full = last === undefined || last.length > (last.endsWith("\n") ? 10_000 : 100_000);
      (full ? this.appendChild(document.createElement("div")) : this.lastChild).append(piece);
      this.#chars += piece.length;
    }
    if (text.length > MAX_CHARS) this.#whole = false;
    while (this.#chars > MAX_CHARS) {
      this.#chars -= this.firstChild.textContent.length;
      this.firstChild.remove();
      this.#whole = false;
    }
    if (atEnd && !this.contains(selectionStart())) this.scrollTop = this.scrollHeight;
  }
}

const selectionStart = () => (getSelection().isCollapsed ? null : getSelection().anchorNode);

customElements.define("live-output", LiveOutput);
