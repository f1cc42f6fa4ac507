// Small pieces that every page uses.

import { cellLink } from "../address.js";
import { h } from "../dom.js";
import { capital, duration } from "../format.js";

// A tone is a colour. These are the statuses of each, in the order of bars and filters.
const TONES = {
  good: ["running", "ready", "succeeded", "chosen"],
  busy: ["starting", "replacing", "eligible"],
  warn: ["waiting", "unplaced", "unready", "evacuating", "leaving", "suspect"],
  bad: ["crashed", "failed", "unhealthy", "away", "rejected"],
  idle: ["pending", "stopping", "stopped", "cancelled", "excluded"],
};
const STATUSES = Object.values(TONES).flat();

export const tone = (status) => Object.keys(TONES).find((t) => TONES[t].includes(status)) ?? "idle";

/** Turns `{status: count}` into pairs, always in the same order. */
export const inOrder = (counts) => STATUSES.filter((s) => s in counts).map((s) => [s, counts[s]]);

/** A status as a coloured label. */
export const pill = (status) => h("span.pill", { class: tone(status) }, capital(status));

export const kindTag = (kind) => h("span.tag", kind === "lrp" ? "LRP" : "Task");

/** The dash that stands for no value. */
export const nothing = () => h("span.faint.dash", "–");

export const cellName = (id) => (id ? h("a", { href: cellLink(id) }, id) : nothing());

export const ago = (ms, nowMs) =>
  h("time", { title: new Date(ms).toLocaleString() }, `${duration(nowMs - ms)} ago`);

/** What is shown in place of a page or a list that has no content. */
export const empty = (title, ...rest) =>
  h(
    ".empty",
    h("h2", title),
    rest.map((each) => (typeof each === "string" ? h("p", each) : each)),
  );

export const panel = (title, aside, ...body) =>
  h("section.panel", { key: title }, h("header", h("h2", title), aside), body);

/** A page's title. `trail` is the list that the page belongs to, as `[name, href]`. */
export const heading = ({ trail, title, beside, actions }) =>
  h(
    "header.heading",
    trail && h("a.trail", { href: trail[1] }, trail[0]),
    h(".title", h("h1", title), beside),
    actions && h(".actions", actions),
  );

/** A definition list of `[name, value, class]`. Those with no value are left out. */
export const facts = (...pairs) =>
  h(
    "dl.facts",
    pairs
      .filter(([, value]) => value && value.length !== 0)
      .map(([name, value, wide]) =>
        h("div", { key: name, class: wide }, h("dt", name), h("dd", value)),
      ),
  );

export const callout = (toneName, ...body) => h(".callout", { class: toneName }, body);
