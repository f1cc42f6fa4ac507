// Every cell, a page at a time.

import { cellLink } from "../address.js";
import { view } from "../api.js";
import { h } from "../dom.js";
import { capital } from "../format.js";
import { cellActions } from "../parts/actions.js";
import { heading, pill } from "../parts/basics.js";
import { cellNotes } from "../parts/cells.js";
import { chooser, filterBox, pager, stateFilter, table, toolbar } from "../parts/lists.js";
import { amount, bar, RESOURCES, usageOf } from "../parts/meters.js";

export const [title, section, parent] = ["Cells", "cells", "#/cells"];

const ORDERS = [
  ["", "In order"],
  ["fullest", "Fullest first"],
  ["emptiest", "Emptiest first"],
];

export const load = ({ query }) => view("cells", query);

export function draw(list, { query }) {
  const zones = [["", "All zones"], ...list.zones.filter(Boolean).map((zone) => [zone, zone])];
  const usageColumn = (name) => [
    capital(name),
    (cell) => {
      const usage = usageOf(cell, name);
      return h(".usage", h("span", amount(name, usage)), bar(name, usage));
    },
    name === "memory" ? "fifth" : "fifth optional",
  ];
  const columns = [
    ["Cell", (cell) => h("a.strong", { href: cellLink(cell.cell_id) }, cell.cell_id), "clipped"],
    ["Zone", (cell) => cell.zone, "clipped optional"],
    ["State", (cell) => [pill(cell.status), cellNotes(cell, list.cluster.now_ms)]],
    ...Object.keys(RESOURCES).map(usageColumn),
    [h("span.unseen", "Actions"), cellActions, "right optional"],
  ];
  return [
    heading({ title }),
    h(
      "section.panel",
      toolbar(
        filterBox("Filter by name or instance", query),
        chooser("Zone", "zone", query, zones),
        chooser("Order", "sort", query, ORDERS),
        stateFilter(list.statuses, query),
      ),
      table("Cells", columns, list.rows, (cell) => cell.cell_id),
      pager(list),
    ),
  ];
}
