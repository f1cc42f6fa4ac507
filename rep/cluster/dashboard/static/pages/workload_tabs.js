// The tabs of a workload's page: what each one loads, and how it is drawn.

import { refine, search, workloadLink } from "../address.js";
import { apiPath, view } from "../api.js";
import { h } from "../dom.js";
import { duration, number } from "../format.js";
import { ago, cellName, nothing, pill } from "../parts/basics.js";
import { eventTable } from "../parts/events.js";
import { chooser, filterBox, pager, stateFilter, table, toolbar } from "../parts/lists.js";
import "../parts/output.js";
import { placement } from "../parts/placement.js";
import { timeline } from "../parts/timeline.js";

const SOURCES = [
  ["", "Its own output"],
  ["1", "With the cell's messages"],
];

const indexBox = ({ kind, wanted }, index) =>
  kind === "lrp" &&
  h(
    "label.inline",
    "Instance",
    h("input", {
      type: "number",
      min: 0,
      max: Math.max(0, wanted - 1),
      value: index,
      oninput: ({ target }) =>
        target.value && target.validity.valid && refine({ index: target.valueAsNumber, instance: null }),
    }),
  );

function drawInstances(list, work, query) {
  const nowMs = list.cluster.now_ms;
  const note = (row) => [
    row.reason && h("span.soft", row.crashes && row.state !== "unplaced" ? `Last crash: ${row.reason}` : row.reason),
    row.restart_ms > 0 && h("p.soft", `Restarts in ${duration(row.restart_ms - nowMs)}`),
  ];
  const links = ({ index, instance, presence }) =>
    h(
      ".links",
      h("a", { href: workloadLink(work, "output", presence === "ORDINARY" ? { index } : { index, instance }) }, "Output"),
      h("a", { href: workloadLink(work, "placement", { index }) }, "Placement"),
    );
  const columns = [
    ["Index", (row) => h("b", row.index)],
    ["State", (row) => pill(row.state)],
    ["Cell", (row) => [cellName(row.cell), " ", h("span.faint", row.zone)], "clipped"],
    ["Address", (row) => (row.addresses.length ? row.addresses.map((a) => h("p", h("code", a))) : nothing()), "optional"],
    ["Since", (row) => ago(row.since_ms, nowMs), "optional"],
    ["Crashes", (row) => (row.crashes ? number(row.crashes) : nothing()), "right optional"],
    ["Detail", note, "grow wraps"],
    [h("span.unseen", "Links"), links],
  ];
  const none = query.q || query.state ? undefined : "No instances.";
  return [
    toolbar(filterBox("Filter by cell or instance guid", query), stateFilter(work.counts, query)),
    table("Instances", columns, list.rows, (row) => `${row.index} ${row.presence}`, none),
    pager(list),
  ];
}

/** For an index with no container, the last one that it had: a crash is when output matters most. */
async function findOutput({ kind, guid }, { index = 0, instance }) {
  if (kind === "task" || instance) return { source: instance ?? guid };
  const { rows } = await view("instances", { guid, index });
  const current = rows.find((row) => row.instance)?.instance;
  if (current) return { source: current };
  const events = await view("events", { kind, guid, limit: 200 });
  return { source: events.rows.find((e) => e.index === Number(index) && e.instance)?.instance, past: true };
}

function drawOutput({ source, past }, work, query) {
  const path = (follow) => apiPath("output", source) + search({ verbose: query.verbose, follow });
  return [
    toolbar(
      indexBox(work, query.index ?? 0),
      chooser("What to show", "verbose", query, SOURCES),
      source && work.kind === "lrp" && h("span.soft", past ? "Its last container, " : "Container ", h("code", source)),
      source && h(".actions", h("a", { href: path(), target: "_blank" }, "Plain text")),
    ),
    source
      ? h("live-output", {
          key: `${path(1)} ${work.created_ms}`,
          src: path(1),
          tabindex: 0,
          role: "region",
          "aria-label": "Output",
        })
      : h("p.none", "This instance has had no container yet."),
  ];
}

export const TABS = {
  instances: {
    load: ({ guid }, query) => view("instances", { ...query, guid }),
    draw: drawInstances,
  },
  timeline: {
    load: (work) => view("events", { ...work, limit: 200 }),
    draw: ({ rows, cluster }, work) => [timeline(rows, work, cluster.now_ms), eventTable(rows, "No recent events.")],
  },
  output: { load: findOutput, draw: drawOutput },
  placement: {
    load: ({ guid }, query) => view("placement", { ...query, guid }),
    draw: (found, work, query) => [
      work.wanted > 1 && toolbar(indexBox(work, found.index)),
      placement(found, query, found.cluster.now_ms),
    ],
  },
};
