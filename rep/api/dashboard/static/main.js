// Picks the page that the address names, and keeps it up to date.
// Each page in pages/ exports `load`, which fetches its data, and `draw`. parts/ has their pieces.

import { here, isRefined } from "./address.js";
import { Away } from "./api.js";
import { h, render } from "./dom.js";
import { sentence } from "./format.js";
import { follow } from "./live.js";
import * as cell from "./pages/cell.js";
import * as cells from "./pages/cells.js";
import * as events from "./pages/events.js";
import * as overview from "./pages/overview.js";
import * as usage from "./pages/usage.js";
import * as volumes from "./pages/volumes.js";
import * as workload from "./pages/workload.js";
import * as workloads from "./pages/workloads.js";
import { empty } from "./parts/basics.js";
import { frame } from "./parts/frame.js";

function pageAt({ section, name }) {
  if (section === "cells") return name ? cell : cells;
  if (section === "events") return events;
  if (section === "usage") return usage;
  if (section === "volumes") return volumes;
  if (section === "lrps" || section === "tasks") return name ? workload : workloads;
  return section === "workloads" ? workloads : overview;
}

const connection = { cluster: null, heardAt: null, state: "waiting" };
let drawn = { subject: null, content: null };

function open() {
  const address = here();
  const page = pageAt(address);
  document.title = `${address.name || page.title} · rep`;
  follow(
    () => page.load(address),
    (outcome) => show(page, address, outcome),
  );
}

function show(page, address, { data, error, late }) {
  const subject = `${address.section}/${address.name}`;
  const [first, moved] = [drawn.subject === null, subject !== drawn.subject];
  const answered = !late && !(error instanceof Away);
  if (answered) connection.state = (data ?? connection).cluster?.stopping ? "stopping" : "live";
  else if (!late) connection.state = "offline";
  else if (connection.state !== "offline") connection.state = "waiting";
  let content = drawn.content;
  if (data) {
    Object.assign(connection, { cluster: data.cluster, heardAt: Date.now() });
    content = page.draw(data, address);
  } else if (answered) {
    const back = h("a.button", { href: page.parent ?? "#/" }, "Back to the list");
    content = empty("Nothing to show", sentence(error.message), back);
  } else if (moved) {
    content = empty("Waiting for the cluster", "This page will load when it answers.");
  }
  drawn = { subject, content };
  render(
    document.getElementById("app"),
    frame(page.section, connection, h(".page", { key: subject }, content)),
  );
  if (moved && !first) {
    scrollTo(0, 0);
    focusPage();
  }
}

const focusPage = () => document.querySelector("main").focus({ preventScroll: true });

addEventListener("hashchange", () => {
  // A question is about the page that asked it.
  document.getElementById("dialog").close();
  // A control keeps its value while it has the focus, and after Back that value is wrong.
  if (!isRefined() && document.activeElement.matches("input, select")) focusPage();
  open();
});
addEventListener("keydown", (event) => {
  const filter = document.querySelector("input[type=search]");
  const plain = !(event.ctrlKey || event.metaKey);
  if (event.key === "/" && plain && filter && !event.target.closest("input, select, dialog")) {
    event.preventDefault();
    filter.focus();
  }
});
if (!window.reloading) history.replaceState(null, ""); // Resets index.html's count of reloads.
open();
