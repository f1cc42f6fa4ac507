// Reads what a program writes for a terminal, and gives the plain lines that a terminal would show.
// It follows the cursor within a line, so a progress bar is one line. Other escapes are dropped.

const MAX_LINE_CHARS = 10_000;
const MAX_HELD_CHARS = 4096;
const COLUMNS = 200;

// The escapes of ECMA-48: a control sequence, a string such as a window's title, and the rest.
const SEQUENCE = String.raw`\x1b\[([0-?]*)[ -/]*`;
const STRING = String.raw`\x1b[\]PX^_][^\x07\x1b\n]*`;
const OTHER = String.raw`\x1b[ -/]*`;
const CONTROL = new RegExp(
  String.raw`${SEQUENCE}([@-~])|${STRING}(?:\x07|\x1b\\)|${OTHER}[0-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f]`,
  "g",
);
const UNFINISHED = new RegExp(String.raw`(?:${SEQUENCE}|${STRING}\x1b?|${OTHER})$`);

/** Turns one stream's bytes into text, even if frames cut a character or an escape. */
export class Decoder {
  #utf8 = new TextDecoder();
  #held = "";

  /** Returns the text that is whole so far. `binary` has a character for each byte. */
  decode(binary) {
    const bytes = new Uint8Array(binary.length).map((_, at) => binary.charCodeAt(at));
    const text = this.#held + this.#utf8.decode(bytes, { stream: true });
    this.#held = text.slice(-MAX_HELD_CHARS).match(UNFINISHED)?.[0] ?? "";
    return text.slice(0, text.length - this.#held.length);
  }
}

/** The line that is being written, and the cursor in it. */
export class Line {
  #cells = []; // A character each. A hole is a blank.
  #column = 0;

  get text() {
    return Array.from(this.#cells, (cell) => cell ?? " ").join("");
  }

  /** Takes more output, and returns the text that can no longer change. */
  write(output) {
    const text = output.replaceAll("\r\n", "\n");
    let [settled, from] = ["", 0];
    for (const { 0: control, 1: parameters, 2: command, index } of text.matchAll(CONTROL)) {
      settled += this.#print(text.slice(from, index));
      this.#obey(command ?? control, Number(parameters) || 0);
      from = index + control.length;
    }
    return settled + this.#print(text.slice(from));
  }

  /** Returns the line, and starts an empty one. */
  take() {
    const { text } = this;
    [this.#cells, this.#column] = [[], 0];
    return text;
  }

  #print(text) {
    const [first, last] = [text.indexOf("\n"), text.lastIndexOf("\n")];
    let settled = "";
    if (first >= 0) {
      this.#type(text.slice(0, first));
      settled = this.take() + text.slice(first, last + 1);
    }
    this.#type(text.slice(last + 1));
    return this.#cells.length > MAX_LINE_CHARS ? settled + this.take() : settled;
  }

  #type(text) {
    for (const character of text) this.#cells[this.#column++] = character;
  }

  /** Acts on a control character, or on the last letter of a control sequence and its number. */
  #obey(command, n) {
    const steps = Math.max(n, 1);
    if (command === "\r") this.#moveTo(0);
    else if (command === "\b" || command === "D") this.#moveTo(this.#column - steps);
    else if (command === "C") this.#moveTo(this.#column + steps);
    else if (command === "G") this.#moveTo(steps - 1);
    else if (command === "K") this.#erase(n);
  }

  #moveTo(column) {
    this.#column = Math.max(0, Math.min(column, Math.max(COLUMNS, this.#cells.length)));
  }

  /** Erases from the cursor to the end (0), from the start to the cursor (1), or all (2). */
  #erase(part) {
    if (part === 1) this.#cells.fill(" ", 0, this.#column + 1);
    else this.#cells.length = part === 2 ? 0 : Math.min(this.#cells.length, this.#column);
  }
}
