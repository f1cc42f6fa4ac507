// <live-output guid index all verbose now>: follows /api/output, and shows each byte once.
// `now` is the cluster's time. A broken stream is opened again, and catches up on what it missed.

import { search } from "../address.js";
import { apiPath, view } from "../api.js";
import { Decoder } from "./terminal.js";
import { Transcript } from "./transcript.js";

const RETRY_MS = 1000;
// An instance may print for a while after its last event, and a stream may lag behind.
const OVERLAP_MS = 60_000;
const MAYBE_MISSED =
  "[instances that came and went while this page was not connected may be missing]";

/** How much of one container's output has been shown. */
class Source {
  shownBytes = 0;
  decoders = {};

  constructor({ index, at }) {
    Object.assign(this, { index, firstAt: at });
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
  #transcript = new Transcript(this);
  #stop = null;
  #sources = new Map();
  /** The guids of the instances that have gone, and whose output has been read to its end. */
  #finished = new Set();
  /** Instances that left before this time of the cluster's need no catching up on. */
  #sinceMs = null;

  // A hidden tab closes its stream, since a browser has only six connections to a host.
  #onVisibility = () => {
    this.#stop?.abort();
    if (!document.hidden && this.dataset.state !== "ended") this.#follow();
  };

  connectedCallback() {
    this.#sinceMs ??= this.#nowMs;
    document.addEventListener("visibilitychange", this.#onVisibility);
    this.#onVisibility();
  }

  disconnectedCallback() {
    document.removeEventListener("visibilitychange", this.#onVisibility);
    this.#stop?.abort();
  }

  get #nowMs() {
    return Number(this.getAttribute("now"));
  }

  get #subject() {
    const all = this.hasAttribute("all") ? 1 : null;
    return { guid: this.getAttribute("guid"), index: this.getAttribute("index"), all };
  }

  async #follow() {
    const stop = (this.#stop = new AbortController());
    while (!stop.signal.aborted && this.dataset.state !== "ended") {
      const attempt = new AbortController();
      // If the cluster is away, the page says so.
      await this.#connect(AbortSignal.any([stop.signal, attempt.signal])).catch(() => {});
      attempt.abort();
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  }

  async #connect(signal) {
    const { guid, index, all } = this.#subject;
    const response = await this.#open(guid, { index, all, follow: 1 }, signal);
    this.dataset.state = response.ok ? "following" : "absent";
    if (!response.ok) return;
    if (all || index !== null) return this.#readInstances(response, signal);
    await this.#show(frames(response.body));
    this.dataset.state = "ended";
  }

  #open(guid, query, signal) {
    const verbose = this.getAttribute("verbose");
    return fetch(apiPath("output", guid) + search({ ...query, verbose, frames: 1 }), { signal });
  }

  /** Shows an LRP's stream, after the instances that left before it was opened. */
  async #readInstances(response, signal) {
    const { guid, index } = this.#subject;
    const since = { guid, index, since_ms: this.#sinceMs };
    const { rows, complete, cluster } = await view("departed", since);
    signal.throwIfAborted();
    const departed = rows.filter((row) => !this.#finished.has(row.guid));
    if (!complete) await this.#rereadAll(signal);
    await this.#readToEnd(
      departed.filter((row) => row.ended),
      signal,
    );
    const printing = departed.filter((row) => !row.ended);
    const skipped = new Set([...this.#finished, ...printing.map((row) => row.guid)]);
    let caughtUp = false;
    try {
      await Promise.all([
        this.#readToEnd(printing, signal).then(() => (caughtUp = true)),
        this.#show(frames(response.body), { skipped }),
      ]);
    } finally {
      if (caughtUp) this.#sinceMs = Math.max(cluster.now_ms, this.#nowMs - OVERLAP_MS);
    }
  }

  async #readToEnd(instances, signal) {
    for (const { guid, index } of instances) {
      const response = await this.#open(guid, { follow: 1 }, signal);
      if (response.ok) await this.#show(frames(response.body), { index });
      else this.#mark(guid, index, `[instance ${guid} has gone, and its output is not kept]`);
      this.#finished.add(guid);
    }
  }

  /** Catches up when the cluster cannot say which instances have left, as after its restart. */
  async #rereadAll(signal) {
    for (const [guid, { index }] of [...this.#sources]) {
      if (this.#finished.has(guid)) continue;
      const response = await this.#open(guid, {}, signal);
      if (response.ok) await this.#show(frames(response.body), { index });
    }
    this.#mark("", null, MAYBE_MISSED);
  }

  /** Shows a stream. Each starts from the beginning, so what is shown already is skipped. */
  async #show(stream, { index = null, skipped = new Set() } = {}) {
    const [received, leadingGaps] = [new Map(), new Map()];
    for await (const each of stream) {
      const frame = { ...each, index: each.index ?? index };
      const { guid } = frame;
      if (skipped.has(guid)) continue;
      if (!received.has(guid)) {
        // What is shown stays until it is sure that the cluster has something in its place.
        if (frame.gap && this.#sources.has(guid) && !leadingGaps.has(guid)) {
          leadingGaps.set(guid, frame);
          continue;
        }
        this.#begin(frame, leadingGaps.get(guid));
        leadingGaps.delete(guid);
      }
      const [binary, before] = [atob(frame.data), received.get(guid) ?? 0];
      received.set(guid, before + binary.length);
      this.#write(frame, binary.slice(this.#sources.get(guid).shownBytes - before));
    }
    for (const frame of leadingGaps.values()) this.#mark(frame.guid, frame.index, atob(frame.data));
  }

  /** Takes a container's first frame. If its output now starts elsewhere, it is shown afresh. */
  #begin(frame, gap) {
    const known = this.#sources.get(frame.guid);
    if (known && !gap && known.firstAt === frame.at) return;
    if (known) this.#transcript.forget(frame.guid);
    if (known || gap) this.#mark(frame.guid, frame.index, "[earlier output was dropped]");
    this.#sources.set(frame.guid, new Source(frame));
  }

  #write({ guid, index, stream, gap }, binary) {
    const source = this.#sources.get(guid);
    source.shownBytes += binary.length;
    if (!binary) return;
    if (gap) return this.#mark(guid, index, binary);
    const text = (source.decoders[stream] ??= new Decoder()).decode(binary);
    this.#transcript.write(guid, this.#label(index), text);
  }

  #mark(guid, index, text) {
    this.#transcript.mark(guid, this.#label(index) + text.trim());
  }

  #label(index) {
    return index !== null && this.hasAttribute("all") ? `[${index}] ` : "";
  }
}

customElements.define("live-output", LiveOutput);
