// One cell: its capacity, its containers and its events.

import { link, workloadLink } from "../address.js";
import { view } from "../api.js";
import { h } from "../dom.js";
import { instanceName, limit, sentence } from "../format.js";
import { cellActions } from "../parts/actions.js";
import { callout, facts, heading, kindTag, panel, pill } from "../parts/basics.js";
import { countdown, evacuationOf } from "../parts/evacuation.js";
import { eventTable } from "../parts/events.js";
import { filterBox, pager, table } from "../parts/lists.js";
import { resourceTiles } from "../parts/meters.js";

export const [title, section, parent] = ["Cell", "cells", "#/cells"];

const NOTES = {
  away: "It has left the cluster, and takes no work until it is brought back.",
  stopping: "It is removing its containers, and takes no work.",
};

export async function load({ name, query }) {
  const [cell, events] = await Promise.all([
    view("cell", { ...query, id: name }),
    view("events", { cell: name, limit: 10 }),
  ]);
  // The evacuation may end between the two requests, and the second is then refused.
  const evacuation = cell.status === "evacuating" && (await evacuationOf(name).catch(() => null));
  return { ...cell, evacuation: evacuation || null, events: events.rows };
}

export function draw(cell, { query }) {
  const output = (row) =>
    workloadLink(row, "output", row.kind === "lrp" ? { index: row.index } : {});
  const name = (row) =>
    h(".named", h("a.strong", { href: workloadLink(row) }, instanceName(row)), kindTag(row.kind));
  const columns = [
    ["Workload", name, "grow"],
    ["State", (row) => pill(row.status)],
    ["Memory", (row) => limit(row.memory_mb), "right"],
    ["Disk", (row) => limit(row.disk_mb), "right optional"],
    ["Container", (row) => h("code.soft", row.container_guid), "optional"],
    [h("span.unseen", "Links"), (row) => h("a", { href: output(row) }, "Output")],
  ];
  const none = query.q ? undefined : "No containers.";
  return [
    heading({
      trail: ["Cells", parent],
      title: cell.cell_id,
      beside: pill(cell.status),
      actions: cellActions(cell),
    }),
    NOTES[cell.status] && callout("idle", NOTES[cell.status]),
    cell.status === "evacuating" && countdown(cell, cell.evacuation, cell.cluster.now_ms),
    cell.problem && trouble(cell),
    h(
      "section.panel",
      facts(
        ["Zone", cell.zone && h("a", { href: link(["cells"], { zone: cell.zone }) }, cell.zone)],
        ["Stacks", cell.stacks.join(", ")],
        ["Placement tags", cell.placement_tags.join(", ")],
        ["Optional tags", cell.optional_placement_tags.join(", ")],
      ),
    ),
    cell.status !== "away" && [
      h(".tiles", resourceTiles(cell)),
      panel(
        "Containers",
        filterBox("Filter containers", query),
        table("Containers", columns, cell.containers.rows, (row) => row.container_guid, none),
        pager(cell.containers),
      ),
    ],
    panel(
      "Latest events",
      h("a", { href: link(["events"], { cell: cell.cell_id }) }, "All events here"),
      eventTable(cell.events, "No recent events."),
    ),
  ];
}

function trouble({ cell_id, problem, faults, takes_work }) {
  return callout(
    "bad",
    h(
      "div",
      h("strong", sentence(problem)),
      !takes_work && h("p", "It gets no new work."),
      faults.length > 0 && h("p", h("code", `rep fault ${cell_id} clear`), " lifts it."),
    ),
  );
}
