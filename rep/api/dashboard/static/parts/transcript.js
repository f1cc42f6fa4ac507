// The text in an output view: several containers' lines in one scrolling box of bounded size.
// It scrolls while the reader is at the end, and says so at the top once it has dropped its head.

import { Line } from "./terminal.js";

const MAX_CHARS = 1_000_000;
const BLOCK_CHARS = 10_000;
const FLUSH_MS = 50;
const HEAD_DROPPED = "[earlier output is not shown: this view keeps the last million characters]";

function element(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

export class Transcript {
  #box;
  #notice = element("div", "gap", HEAD_DROPPED);
  /** The blocks of settled text. New text lays out only the last one again. */
  #blocks = [];
  #chars = 0;
  /** What has yet to be drawn: `{guid, text}`, or `{guid, text, gap}` for a mark. */
  #pending = [];
  #timer = null;

  #line = new Line();
  #lineNode = element("span", "");
  /** Whose line is being written, and whether its start, with the label, has been settled. */
  #writer = { guid: null, label: "", begun: false };

  constructor(box) {
    this.#box = box;
  }

  /** Adds a container's text. Each of its lines starts with `label`. */
  write(guid, label, text) {
    if (!text) return;
    if (guid !== this.#writer.guid) this.#endLine();
    Object.assign(this.#writer, { guid, label });
    this.#settle(this.#line.write(text));
  }

  /** Adds a line that says that output is missing. A program cannot print one that looks so. */
  mark(guid, text) {
    this.#endLine();
    this.#pending.push({ guid, text: `${text}\n`, gap: true });
  }

  /** Takes a container's lines away, because they are about to be written again. */
  forget(guid) {
    this.#endLine();
    this.#flush();
    for (const run of this.#blocks.flatMap((block) => [...block.children])) {
      if (run.dataset.guid !== guid) continue;
      this.#chars -= run.textContent.length;
      run.remove();
    }
  }

  #endLine() {
    const rest = this.#line.take();
    this.#settle(rest || this.#writer.begun ? `${rest}\n` : "");
  }

  #settle(text) {
    this.#timer ??= setTimeout(() => this.#flush(), FLUSH_MS);
    if (!text) return;
    const { guid, label, begun } = this.#writer;
    const labelled = label ? text.replace(/\n(?!$)/g, `\n${label}`) : text;
    this.#pending.push({ guid, text: (begun ? "" : label) + labelled });
    this.#writer.begun = !text.endsWith("\n");
  }

  #flush() {
    clearTimeout(this.#timer);
    this.#timer = null;
    const box = this.#box;
    const atEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 24;
    for (const { guid, text, gap } of this.#pending.splice(0)) {
      for (let from = 0, to; from < text.length; from = to) {
        const lineEnd = text.lastIndexOf("\n", from + BLOCK_CHARS) + 1;
        to = lineEnd > from ? lineEnd : from + BLOCK_CHARS;
        this.#append(guid, text.slice(from, to), gap);
      }
    }
    while (this.#chars > MAX_CHARS) {
      this.#chars -= this.#blocks[0].textContent.length;
      this.#blocks.shift().remove();
      if (!this.#notice.isConnected) box.prepend(this.#notice);
    }
    this.#drawLine();
    const selecting = !getSelection().isCollapsed && box.contains(getSelection().anchorNode);
    if (atEnd && !selecting) box.scrollTop = box.scrollHeight;
  }

  #append(guid, text, gap) {
    let block = this.#blocks.at(-1);
    if (!block || block.chars > BLOCK_CHARS * (block.endsLine ? 1 : 10)) {
      block = Object.assign(element("div", ""), { chars: 0 });
      this.#blocks.push(block);
      this.#box.insertBefore(block, this.#lineNode.isConnected ? this.#lineNode : null);
    }
    let run = block.lastChild;
    if (gap || run?.dataset.guid !== guid || run.className === "gap") {
      run = block.appendChild(element("span", gap ? "gap" : ""));
      run.dataset.guid = guid;
    }
    run.append(text);
    block.chars += text.length;
    block.endsLine = text.endsWith("\n");
    this.#chars += text.length;
  }

  #drawLine() {
    const [node, { text }, { label, begun }] = [this.#lineNode, this.#line, this.#writer];
    const shown = (begun ? "" : label) + text;
    if (!text) return node.remove();
    if (node.textContent !== shown) node.textContent = shown;
    if (!node.isConnected) this.#box.append(node);
  }
}
