// What surrounds every page: the navigation, and whether the cluster is answering.

import { h } from "../dom.js";
import { capital, clock } from "../format.js";
import { switchTheme } from "../theme.js";

const SECTIONS = ["overview", "workloads", "usage", "volumes", "cells", "events"];
const BACKENDS = { docker: "Docker", process: "Host processes, no isolation", sim: "Simulated" };
const TONES = { live: "good", waiting: "warn", stopping: "warn", offline: "bad" };

export function frame(section, { cluster, heardAt, state }, page) {
  const tab = (name) =>
    h(
      "a",
      {
        href: name === "overview" ? "#/" : `#/${name}`,
        "aria-current": name === section && "page",
      },
      capital(name),
    );
  return [
    h("button.skip", { onclick: () => document.querySelector("main").focus() }, "Skip to content"),
    h(
      "header.top",
      h(
        ".bar",
        h("span.brand", h("img", { src: "/ui/static/icon.svg", alt: "" }), "rep"),
        h("nav", { "aria-label": "Sections" }, SECTIONS.map(tab)),
        cluster &&
          h(
            "span.backend",
            { title: `rep ${cluster.version}` },
            BACKENDS[cluster.backend] ?? cluster.backend,
          ),
        h("span.pulse", { class: TONES[state] }, capital(state)),
        h("button.theme", { onclick: switchTheme, "aria-label": "Switch between light and dark" }),
      ),
      state !== "live" && banner(state, heardAt),
    ),
    h("main", { tabindex: -1, class: ["waiting", "offline"].includes(state) && "stale" }, page),
  ];
}

function banner(state, heardAt) {
  const asOf = heardAt && `This is how it stood at ${clock(heardAt)}. `;
  const [headline, ...rest] = {
    waiting: ["The cluster is slow to answer, or has hung. ", asOf],
    stopping: ["The cluster is shutting down."],
    offline: [
      "The cluster is not answering. ",
      asOf,
      "The page will carry on by itself once ",
      h("code", "rep up"),
      " is back.",
    ],
  }[state];
  return h(".banner", { key: state, class: state, role: "alert" }, h("strong", headline), rest);
}
