// The cells by zone: a card each while they are few, and a map once they are many.

import { cellLink, link, workloadLink } from "../address.js";
import { h } from "../dom.js";
import { count, instanceName, number, size } from "../format.js";
import { pill, tone } from "./basics.js";
import { cellNotes } from "./cells.js";
import { amount, meter, RESOURCES, usageOf } from "./meters.js";

// A square is one shade darker for each of these percentages that its cell is over.
const LEVELS = [0, 25, 50, 75, 90];

export function zones({ cards, zones }, nowMs) {
  const memory = (each) =>
    each.capacity.memory_mb ? amount("memory", usageOf(each, "memory")) : "takes no work";
  const zone = (each) =>
    h(
      "section.zone",
      { key: each.name, "--cells": each.cells.length },
      h(
        "header",
        h(
          "h3",
          h("a", { href: link(["cells"], { zone: each.name }) }, `Zone ${each.name || "(none)"}`),
        ),
        h("span", `${count(each.cells.length, "cell")} · ${memory(each)}`),
      ),
      cards
        ? h(
            ".cards",
            each.cells.map((cell) => card(cell, nowMs)),
          )
        : map(each),
    );
  return [h(".zones", { class: cards ? "few" : "many" }, zones.map(zone)), !cards && legend()];
}

function card(cell, nowMs) {
  const href = cellLink(cell.cell_id);
  const more = usageOf(cell, "containers")[0] - cell.containers.length;
  const chip = (container) =>
    h(
      "a.chip",
      {
        key: container.container_guid,
        href: workloadLink(container),
        title: `${instanceName(container)}: ${container.status}, ${size(container.memory_mb)}`,
      },
      h("i.dot", { class: tone(container.status) }),
      h("span", container.guid),
      container.index !== null && h("b", `/${container.index}`),
    );
  return h(
    "article.card",
    { key: cell.cell_id, "aria-label": cell.cell_id },
    h("header", h("a", { href }, cell.cell_id), pill(cell.status)),
    cellNotes(cell, nowMs),
    h(
      ".meters",
      Object.keys(RESOURCES).map((name) => meter(name, usageOf(cell, name))),
    ),
    h(
      ".chips",
      cell.containers.map(chip),
      more > 0 && h("a.chip.more", { href }, `${number(more)} more`),
      !cell.containers.length && h("span.faint", "No containers"),
    ),
  );
}

/** A square for each cell. The map is one stop for Tab, and the arrow keys move within it. */
function map({ name, cells }) {
  const square = ([id, status, full], position) => {
    const level = LEVELS.filter((floor) => full > floor).length;
    const title = status === "ready" ? `${id}: ${full}% full` : `${id}: ${status}`;
    const look = status === "ready" ? `level-${level}` : `marked ${tone(status)}`;
    return h("a.square", {
      key: id,
      href: cellLink(id),
      class: look,
      title,
      tabindex: position ? -1 : 0,
    });
  };
  return h(
    ".map",
    { role: "group", "aria-label": `Cells of zone ${name}`, onkeydown: move },
    cells.map(square),
  );
}

function move(event) {
  const squares = [...event.currentTarget.children];
  const across = getComputedStyle(event.currentTarget).gridTemplateColumns.split(" ").length;
  const by = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -across, ArrowDown: across }[event.key];
  if (!by) return;
  event.preventDefault();
  squares[squares.indexOf(event.target) + by]?.focus();
}

const legend = () =>
  h(
    "p.legend",
    h(
      "span",
      "Empty",
      [0, 1, 2, 3, 4, 5].map((level) => h("i.square", { class: `level-${level}` })),
      "Full, by its scarcest resource",
    ),
    h("span", h("i.square.marked.warn"), "Evacuating"),
    h("span", h("i.square.marked.idle"), "Stopping"),
    h("span", h("i.square.marked.bad"), "Away or unhealthy"),
  );
