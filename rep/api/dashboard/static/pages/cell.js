// One cell: its room, its containers and its events.

import { link, workloadLink } from "../address.js";
import { view } from "../api.js";
import { h } from "../dom.js";
import { instanceName, limit } from "../format.js";
import { cellActions } from "../parts/actions.js";
import { callout, facts, heading, kindTag, panel, pill } from "../parts/basics.js";
import { eventTable } from "../parts/events.js";
import { filterBox, pager, table } from "../parts/lists.js";
import { resourceTiles } from "../parts/meters.js";

export const [title, section, parent] = ["Cell", "cells", "#/cells"];

const NOTES = {
  evacuating: [
    "warn",
    "It takes no new work, and leaves the cluster once its containers have gone.",
  ],
  away: ["idle", "It has left the cluster, and takes no work until it is brought back."],
  unhealthy: ["bad", "It could not run its test container, so it gets no work. Its log says why."],
};

export async function load({ name, query }) {
  const [cell, events] = await Promise.all([
    view("cell", { ...query, id: name }),
    view("events", { cell: name, limit: 10 }),
  ]);
  return { ...cell, events: events.rows };
}

export function draw(cell, { query }) {
  const output = (held) =>
    workloadLink(held, "output", held.kind === "lrp" ? { index: held.index } : {});
  const name = (held) =>
    h(
      ".named",
      h("a.strong", { href: workloadLink(held) }, instanceName(held)),
      kindTag(held.kind),
    );
  const columns = [
    ["Workload", name, "grow"],
    ["State", (held) => pill(held.state)],
    ["Memory", (held) => limit(held.memory_mb), "right"],
    ["Disk", (held) => limit(held.disk_mb), "right optional"],
    ["Container", (held) => h("code.soft", held.instance), "optional"],
    [h("span.unseen", "Links"), (held) => h("a", { href: output(held) }, "Output")],
  ];
  const none = query.q ? undefined : "No containers.";
  return [
    heading({
      trail: ["Cells", parent],
      title: cell.id,
      beside: pill(cell.state),
      actions: cellActions(cell),
    }),
    NOTES[cell.state] && callout(...NOTES[cell.state]),
    h(
      "section.panel",
      facts(
        ["Zone", cell.zone && h("a", { href: link(["cells"], { zone: cell.zone }) }, cell.zone)],
        ["Stacks", cell.stacks.join(", ")],
        ["Placement tags", cell.tags.join(", ")],
        ["Optional tags", cell.optional_tags.join(", ")],
      ),
    ),
    cell.state !== "away" && [
      h(".tiles", resourceTiles(cell)),
      panel(
        "Containers",
        filterBox("Filter containers", query),
        table("Containers", columns, cell.held.rows, (held) => held.instance, none),
        pager(cell.held),
      ),
    ],
    panel(
      "Latest events",
      h("a", { href: link(["events"], { cell: cell.id }) }, "All events here"),
      eventTable(cell.events, "No recent events."),
    ),
  ];
}
