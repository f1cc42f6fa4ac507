// The table of workloads, and what to try when there are none.

import { workloadLink } from "../address.js";
import { h } from "../dom.js";
import { limit, number } from "../format.js";
import { ago, cellName, empty, kindTag, nothing, pill } from "./basics.js";
import { due } from "./evacuation.js";
import { table } from "./lists.js";
import { stack } from "./meters.js";

const LOCAL_NAME = /^([a-z0-9_-]+\.)+localhost$/i;

/** Shows a route's host name, as a link only if it is sure to lead to this cluster. */
export function route(name) {
  const host = name.split("/", 1)[0];
  if (!LOCAL_NAME.test(host)) return h("span", name);
  const place = (location.port ? `${host}:${location.port}` : host) + name.slice(host.length);
  const href = `${location.protocol}//${place}${name === host ? "/" : ""}`;
  return h("a.route", { href, target: "_blank", rel: "noopener noreferrer" }, place);
}

export const progress = ({ counts, running, instances }) =>
  h(".progress", stack(counts, instances), h("span", `${number(running)} of ${number(instances)}`));

export function workloadTable(rows, nowMs) {
  const name = (row) => [
    h(".named", h("a.strong", { href: workloadLink(row) }, row.guid), kindTag(row.kind)),
    row.reason && h("p.reason", { title: row.reason }, row.reason),
    row.deadline > 0 && h("p.reason", `An evacuation times out at ${due(row.deadline, nowMs)}`),
  ];
  const running = (row) => {
    if (row.kind === "lrp") return progress(row);
    const { cell_id, created_ms } = row;
    return h("span.soft", cell_id ? ["on ", cellName(cell_id)] : ago(created_ms, nowMs));
  };
  const wayIn = ({ addresses, hosts }) => {
    if (addresses.length) return h("code", addresses[0]); // It does not speak HTTP.
    return hosts?.length ? route(hosts[0]) : nothing();
  };
  const columns = [
    ["Name", name, "grow"],
    ["State", (row) => pill(row.status)],
    ["Running", running, "roomy"],
    ["Memory", (row) => limit(row.memory_mb), "right optional"],
    ["Route", wayIn, "clipped roomy"],
  ];
  return table("Workloads", columns, rows, (row) => `${row.kind} ${row.guid}`);
}

export function firstSteps({ bare }) {
  if (bare) {
    return empty(
      "Nothing is running yet",
      "There is no auctioneer, so post work to a cell's /work yourself.",
    );
  }
  const api = location.port === "8889" ? "" : ` --api ${location.origin}`;
  const line = (command, purpose) => h("div", h("dt", purpose), h("dd", h("code", command)));
  return empty(
    "Nothing is running yet",
    "Try one of these in a terminal. It shows up here at once.",
    h(
      "dl.commands",
      line(`rep run${api} -- echo hello`, "Run a task"),
      line(`rep apply${api} config/web`, "Start the example web app, from a clone of rep"),
    ),
  );
}
