// The table of events.

import { workloadLink } from "../address.js";
import { h } from "../dom.js";
import { clock, instanceName, toMs } from "../format.js";
import { cellName, nothing, pill } from "./basics.js";
import { table } from "./lists.js";

const ENDINGS = ["crashed", "stopped"];

/** The note under the last page of events, if the cluster has dropped earlier ones. */
export const cutNote = ({ cut }) => cut && h("p.cut", "Earlier events are no longer kept.");

export function eventTable(rows, none = "No events since the cluster started.") {
  const time = ({ at }) => {
    const ms = toMs(at);
    return h(
      "time",
      { title: new Date(ms).toLocaleString() },
      clock(ms),
      h("span.faint", `.${String(ms % 1000).padStart(3, "0")}`),
    );
  };
  const detail = (row) => [
    h("span.soft", row.detail),
    ENDINGS.includes(row.status) && [
      " ",
      h("a", { href: workloadLink(row, "output", { instance: row.instance_guid }) }, "Output"),
    ],
  ];
  const workload = (row) =>
    row.guid ? h("a", { href: workloadLink(row, "timeline") }, instanceName(row)) : nothing();
  const columns = [
    ["Time", time],
    ["Workload", workload, "clipped"],
    ["Event", (row) => pill(row.status)],
    ["Cell", (row) => cellName(row.cell_id), "clipped"],
    ["Detail", detail, "grow wraps"],
  ];
  return table("Events", columns, rows, (row) => row.id, none);
}
