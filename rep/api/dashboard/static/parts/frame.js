// What surrounds every page: the navigation, and whether the cluster is answering.

import { h } from "../dom.js";
import { capital, clock } from "../format.js";
import { switchTheme } from "../theme.js";

const SECTIONS = ["overview", "workloads", "cells", "events"];
const BACKENDS = { docker: "Docker", process: "Host processes, no isolation", sim: "Simulated" };

export function frame(section, { cluster, heardAt, away }, page) {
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
        h("span.pulse", { class: away ? "bad" : "good" }, away ? "Offline" : "Live"),
        h("button.theme", { onclick: switchTheme, "aria-label": "Switch between light and dark" }),
      ),
      away &&
        h(
          ".away",
          { role: "alert" },
          h("strong", "The cluster is not answering. "),
          heardAt && `This is how it stood at ${clock(heardAt)}. `,
          "The page will carry on by itself once ",
          h("code", "rep up"),
          " is back.",
        ),
    ),
    h("main", { tabindex: -1, class: away && "stale" }, page),
  ];
}
