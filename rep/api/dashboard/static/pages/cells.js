// Every cell, a page at a time.

import { cellLink } from "../address.js";
import { view } from "../api.js";
import { h } from "../dom.js";
import { capital } from "../format.js";
import { cellActions } from "../parts/actions.js";
import { heading, pill } from "../parts/basics.js";
import { chooser, filterBox, pager, stateFilter, table, toolbar } from "../parts/lists.js";
import { amount, bar, RESOURCES } from "../parts/meters.js";

export const [title, section, parent] = ["Cells", "cells", "#/cells"];

const ORDERS = [
  ["", "In order"],
  ["fullest", "Fullest first"],
  ["emptiest", "Emptiest first"],
];

export const load = ({ query }) => view("cells", query);

export function draw(list, { query }) {
  const zones = [["", "All zones"], ...list.zones.filter(Boolean).map((zone) => [zone, zone])];
  const usage = (name) => [
    capital(name),
    (cell) => h(".usage", h("span", amount(name, cell[name])), bar(name, cell[name])),
    name === "memory" ? "fifth" : "fifth optional",
  ];
  const columns = [
    ["Cell", (cell) => h("a.strong", { href: cellLink(cell.id) }, cell.id), "clipped"],
    ["Zone", (cell) => cell.zone, "clipped optional"],
    ["State", (cell) => pill(cell.state)],
    ...Object.keys(RESOURCES).map(usage),
    [h("span.unseen", "Actions"), cellActions, "right optional"],
  ];
  return [
    heading({ title }),
    h(
      "section.panel",
      toolbar(
        filterBox("Filter by name", query),
        chooser("Zone", "zone", query, zones),
        chooser("Order", "sort", query, ORDERS),
        stateFilter(list.states, query),
      ),
      table("Cells", columns, list.rows, (cell) => cell.id),
      pager(list),
    ),
  ];
}
