// <live-output src>: shows the frames of /api/output, and scrolls while the reader is at the end.
// An `endless` stream ends only because the cluster is going away, so it is asked for again.

const MAX_CHARS = 1_000_000;
const BLOCK_CHARS = 10_000;
const RETRY_MS = 1000;
const FLUSH_MS = 50;
const ESCAPES = /\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\))/g;
const UNFINISHED_ESCAPE = /\x1b(\[[0-?]{0,40})?$/;
const CONTROLS = /[\x00-\x08\x0b-\x1f\x7f]/g;

/** Turns one container's bytes into plain text, even if frames cut a character or an escape. */
class Source {
  shownBytes = 0;
  #decoder = new TextDecoder();
  #held = "";

  /** Returns the text of the next frame. `binary` has a character for each byte. */
  text(binary) {
    this.shownBytes += binary.length;
    const bytes = Uint8Array.from(binary, (character) => character.charCodeAt(0));
    const raw = this.#held + this.#decoder.decode(bytes, { stream: true });
    this.#held = raw.slice(-50).match(UNFINISHED_ESCAPE)?.[0] ?? "";
    return raw
      .slice(0, raw.length - this.#held.length)
      .replace(ESCAPES, "")
      .replace(CONTROLS, "");
  }
}

async function* frames(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  for (let part, rest = ""; !(part = await reader.read()).done;) {
    const lines = (rest + part.value).split("\n");
    rest = lines.pop();
    yield* lines.map((line) => JSON.parse(line));
  }
}

class LiveOutput extends HTMLElement {
  #stop = null;
  #sources = new Map();
  #openLineGuid = null;
  #pending = [];
  #chars = 0;

  // A hidden tab closes its stream, since a browser has only six connections to a host.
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
        if (response.ok) await this.#read(response.body);
        if (response.ok && !this.hasAttribute("endless")) {
          this.dataset.state = "ended";
          return;
        }
      } catch {
        // If the cluster is away, the page says so.
      }
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  }

  /** Shows a stream. Each starts from the beginning, so what is shown already is skipped. */
  async #read(body) {
    const received = new Map();
    for await (const { guid, index, data, gap } of frames(body)) {
      const [binary, before] = [atob(data), received.get(guid) ?? 0];
      // Past a gap the counts no longer agree, so what the cluster still has is shown again.
      if (!this.#sources.has(guid) || (!before && gap)) this.#sources.set(guid, new Source());
      const source = this.#sources.get(guid);
      received.set(guid, before + binary.length);
      this.#write(source.text(binary.slice(source.shownBytes - before)), guid, index);
    }
  }

  #write(text, guid, index) {
    if (!text) return;
    const label = index !== null && this.hasAttribute("labelled") ? `[${index}] ` : "";
    const start = this.#openLineGuid === guid ? "" : (this.#openLineGuid ? "\n" : "") + label;
    this.#openLineGuid = text.endsWith("\n") ? null : guid;
    const waiting = this.#pending.push(start + text.replace(/\n(?!$)/g, `\n${label}`));
    if (waiting === 1) setTimeout(() => this.#flush(), FLUSH_MS);
  }

  #flush() {
    const text = this.#pending.splice(0).join("").slice(-MAX_CHARS);
    const atEnd = this.scrollHeight - this.scrollTop - this.clientHeight < 24;
    // In blocks of whole lines, so that new text does not lay all the old out again.
    for (let from = 0, to; from < text.length; from = to) {
      const lineEnd = text.lastIndexOf("\n", from + BLOCK_CHARS) + 1;
      to = lineEnd > from ? lineEnd : from + BLOCK_CHARS;
      const last = this.lastChild?.textContent;
      const full = !last || last.length > BLOCK_CHARS * (last.endsWith("\n") ? 1 : 10);
      (full ? this.appendChild(document.createElement("div")) : this.lastChild).append(
        text.slice(from, to),
      );
    }
    for (this.#chars += text.length; this.#chars > MAX_CHARS; this.firstChild.remove()) {
      this.#chars -= this.firstChild.textContent.length;
    }
    const selecting = !getSelection().isCollapsed && this.contains(getSelection().anchorNode);
    if (atEnd && !selecting) this.scrollTop = this.scrollHeight;
  }
}

customElements.define("live-output", LiveOutput);
