// Bars: how full something is, and how a whole divides among statuses.

import { h } from "../dom.js";
import { capital, number, size, sum } from "../format.js";
import { inOrder, tone } from "./basics.js";

export const RESOURCES = { memory: size, disk: size, containers: number };
const FIELDS = { memory: "memory_mb", disk: "disk_mb", containers: "containers" };

/** `[reserved, total]` of one resource, for a cell or for the totals of several. */
export function usageOf({ status, capacity, available }, resource) {
  if (status === "away") return [0, 0];
  const field = FIELDS[resource];
  return [capacity[field] - available[field], capacity[field]];
}

const share = ([used, total]) => (total ? (100 * used) / total : 0);

export function amount(resource, [used, total]) {
  const show = RESOURCES[resource];
  return total ? `${show(used)} of ${show(total)}` : "–";
}

/** A bar that is `full` percent filled. Unless it is given a colour, it warns when nearly full. */
export const gauge = (label, full, text, colour = full >= 90 ? "warn" : "fill") =>
  h(
    ".track",
    {
      role: "meter",
      "aria-label": label,
      "aria-valuenow": Math.round(full),
      "aria-valuetext": text,
    },
    full > 0 && h("i", { class: colour, "--share": `${full}%` }),
  );

export const bar = (resource, usage) =>
  gauge(`${capital(resource)} reserved`, share(usage), amount(resource, usage));

export const meter = (resource, usage) =>
  h(
    ".meter",
    h("span.name", capital(resource)),
    bar(resource, usage),
    h("span.amount", amount(resource, usage)),
  );

/** A bar with a part for each status in `counts`. */
export function stack(counts, whole = sum(counts)) {
  const parts = inOrder(counts);
  const total = Math.max(whole, sum(counts));
  const label = parts.map(([status, n]) => `${number(n)} ${status}`).join(", ") || "none";
  const part = ([status, n]) =>
    h("i", { key: status, class: tone(status), "--share": `${(100 * n) / total}%` });
  return h(".track.stack", { role: "img", "aria-label": label, title: label }, parts.map(part));
}

/** A box with one large figure. */
export const tile = (name, figure, note, graphic, foot) =>
  h(
    ".tile",
    h("h2", name),
    h("p.figure", h("strong", figure), " ", h("span", note)),
    graphic,
    h("p.foot", foot),
  );

export const resourceTiles = (cells) =>
  Object.entries(RESOURCES).map(([name, show]) => {
    const usage = usageOf(cells, name);
    const [used, total] = usage;
    const foot = [
      h("span", `${Math.round(share(usage))}% reserved`),
      h("span", cells.takes_work === false ? "takes no work" : `${show(total - used)} free`),
    ];
    return tile(capital(name), show(used), `of ${show(total)}`, bar(name, usage), foot);
  });
