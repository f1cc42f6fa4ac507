// The table of events.

import { workloadLink } from "../address.js";
import { h } from "../dom.js";
import { clock, instanceName } from "../format.js";
import { cellName, nothing, pill } from "./basics.js";
import { table } from "./lists.js";

const ENDINGS = ["crashed", "stopped"];

export function eventTable(rows, none = "No events since the cluster started.") {
  const time = ({ at_ms }) =>
    h(
      "time",
      { title: new Date(at_ms).toLocaleString() },
      clock(at_ms),
      h("span.faint", `.${String(at_ms % 1000).padStart(3, "0")}`),
    );
  const detail = (row) => [
    h("span.soft", row.detail),
    ENDINGS.includes(row.state) && [
      " ",
      h("a", { href: workloadLink(row, "output", { instance: row.instance }) }, "Output"),
    ],
  ];
  const workload = (row) =>
    row.guid ? h("a", { href: workloadLink(row, "timeline") }, instanceName(row)) : nothing();
  const columns = [
    ["Time", time],
    ["Workload", workload, "clipped"],
    ["Event", (row) => pill(row.state)],
    ["Cell", (row) => cellName(row.cell), "clipped"],
    ["Detail", detail, "grow wraps"],
  ];
  return table("Events", columns, rows, (row) => row.number, none);
}
