// The tabs of a workload's page: what each one loads, and how it is drawn.

import { changed, refine, search, workloadLink } from "../address.js";
import { apiPath, read, view } from "../api.js";
import { h } from "../dom.js";
import { duration, number } from "../format.js";
import { ago, cellName, nothing, pill } from "../parts/basics.js";
import { cutNote, eventTable } from "../parts/events.js";
import { chooser, filterBox, pager, stateFilter, table, toolbar } from "../parts/lists.js";
import "../parts/output.js";
import { placement } from "../parts/placement.js";
import { timeline } from "../parts/timeline.js";
import { usageTable } from "../parts/usage.js";
import { versionTable } from "../parts/versions.js";

const MAX_MERGED = 100;
const SOURCES = [
  ["", "Its own output"],
  ["1", "With the cell's messages"],
];

const indexBox = ({ kind, instances, global }, index, placeholder) =>
  kind === "lrp" &&
  h(
    "label.inline",
    "Instance",
    h("input", {
      type: "number",
      min: 0,
      max: global ? undefined : Math.max(0, instances - 1), // A global service skips indexes.
      value: index,
      placeholder,
      oninput: ({ target }) =>
        target.validity.valid && refine({ index: target.value && target.valueAsNumber }),
    }),
  );

function drawInstances(list, work, query) {
  const nowMs = list.cluster.now_ms;
  const note = (row) => [
    row.reason &&
      h(
        "span.soft",
        row.crashes && row.status !== "unplaced" ? `Last crash: ${row.reason}` : row.reason,
      ),
    row.restart_ms > 0 && h("p.soft", `Restarts in ${duration(row.restart_ms - nowMs)}`),
  ];
  const links = ({ index, instance_guid: instance, presence }) =>
    h(
      ".links",
      h(
        "a",
        { href: workloadLink(work, "output", presence === "ORDINARY" ? { index } : { instance }) },
        "Output",
      ),
      h("a", { href: workloadLink(work, "placement", { index }) }, "Placement"),
    );
  const columns = [
    ["Index", (row) => h("b", row.index)],
    ["State", (row) => pill(row.status)],
    ["Cell", (row) => [cellName(row.cell_id), " ", h("span.faint", row.zone)], "clipped"],
    [
      "Address",
      (row) => (row.addresses.length ? row.addresses.map((a) => h("p", h("code", a))) : nothing()),
      "optional",
    ],
    ["Since", (row) => ago(row.since_ms, nowMs), "optional"],
    ["Crashes", (row) => (row.crashes ? number(row.crashes) : nothing()), "right optional"],
    ["Detail", note, "grow wraps"],
    [h("span.unseen", "Links"), links],
  ];
  const none = query.q || query.state ? undefined : "No instances.";
  return [
    toolbar(
      filterBox("Filter by index, cell or instance guid", query),
      stateFilter(work.counts, query),
    ),
    table("Instances", columns, list.rows, (row) => `${row.index} ${row.presence}`, none),
    pager(list),
  ];
}

/**
 * The output tab. It shows all instances, or one `index` through its crashes and moves,
 * or the one container that `instance` names.
 */
function drawOutput(_, work, { index, instance, verbose }) {
  const all = work.kind === "lrp" && !instance && !index && work.instances <= MAX_MERGED;
  const chosen = work.kind === "lrp" && !instance && !all ? index || 0 : null;
  const guid = instance ?? work.guid;
  const path = apiPath("output", guid) + search({ index: chosen, all: all ? 1 : null, verbose });
  return [
    toolbar(
      instance
        ? h(
            "a.button",
            { href: changed({ instance: null }), title: "Show all" },
            `Container ${instance} ✕`,
          )
        : indexBox(work, chosen, work.instances <= MAX_MERGED ? "All" : "0"),
      chooser("What to show", "verbose", { verbose }, SOURCES),
      h(".actions", h("a", { href: path, target: "_blank" }, "Plain text")),
    ),
    h("live-output", {
      key: `${path} ${work.created_ms}`,
      guid,
      index: chosen,
      all,
      verbose,
      now: work.cluster.now_ms,
      class: work.kind === "lrp" && !work.instances && "stopped",
      tabindex: 0,
      role: "region",
      "aria-label": "Output",
    }),
  ];
}

export const TABS = {
  instances: {
    load: ({ guid }, query) => view("instances", { ...query, guid }),
    draw: drawInstances,
  },
  timeline: {
    load: (work) => view("events", { ...work, limit: 200 }),
    draw: (list, work) => [
      timeline(list.rows, work, list.cluster.now_ms),
      eventTable(list.rows, "No recent events."),
      cutNote(list),
    ],
  },
  output: { load: async () => ({}), draw: drawOutput },
  usage: {
    load: ({ guid }, query) => view("usage", { ...query, guid }),
    draw: (list, _, query) => usageTable(list, query),
  },
  versions: { load: ({ guid }) => read(apiPath("versions", guid)), draw: versionTable },
  placement: {
    load: ({ guid }, query) => view("placement", { ...query, guid }),
    draw: (found, work, query) => [
      work.instances > 1 && toolbar(indexBox(work, found.index)),
      placement(found, query, found.cluster.now_ms),
    ],
  },
};
