// The table of what containers use, against their limits.

import { workloadLink } from "../address.js";
import { h } from "../dom.js";
import { bytes, instanceName, number, sentence } from "../format.js";
import { cellName } from "./basics.js";
import { chooser, pager, table, toolbar } from "./lists.js";
import { gauge } from "./meters.js";

const ORDERS = [
  ["", "By name"],
  ["cpu", "Most CPU first"],
  ["memory", "Most memory first"],
  ["disk", "Most disk first"],
];

// A phone shows no headings, so there each figure has its name.
const figure = (name, text, graphic) =>
  h(".usage", h("span", h("span.cramped", `${name}: `), text), graphic ?? h(".track.blank"));

const unmeasured = (name) => figure(name, "Measuring…");

function cpu({ cpu_percent: percent }) {
  if (percent === null) return unmeasured("CPU");
  const text = `${number(percent)}% of a core`;
  return figure("CPU", text, gauge("CPU in use", Math.min(100, percent), text, "fill"));
}

function against(name, used, limit) {
  if (used === null) return unmeasured(name);
  if (!limit) return figure(name, `${bytes(used)}, no limit`);
  const text = `${bytes(used)} of ${bytes(limit)}`;
  return figure(name, text, gauge(`${name} in use`, Math.min(100, (100 * used) / limit), text));
}

function name({ name: guid, index }) {
  const href = workloadLink({ kind: index === null ? "task" : "lrp", guid });
  return h("a.strong", { href }, instanceName({ guid, index }));
}

const COLUMNS = [
  ["Container", name, "clipped"],
  ["Cell", (row) => cellName(row.cell_id), "clipped"],
  ["CPU", cpu, "fifth"],
  ["Memory", (row) => against("Memory", row.memory_bytes, row.memory_limit_bytes), "fifth"],
  ["Disk", (row) => against("Disk", row.disk_bytes, row.disk_limit_bytes), "fifth"],
];

export function usageTable(list, query) {
  if (list.problem) return h("p.none", sentence(list.problem));
  return [
    list.total > 1 && toolbar(chooser("Order", "sort", query, ORDERS)),
    table("Usage", COLUMNS, list.rows, (row) => row.guid, "Nothing is running."),
    pager(list),
  ];
}
