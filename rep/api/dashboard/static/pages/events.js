// What has happened lately, newest first.

import { changed } from "../address.js";
import { view } from "../api.js";
import { h } from "../dom.js";
import { heading } from "../parts/basics.js";
import { cutNote, eventTable } from "../parts/events.js";
import { filterBox, step, toolbar } from "../parts/lists.js";

export const [title, section, parent] = ["Events", "events", "#/events"];

export const load = ({ query }) => view("events", query);

export function draw(list, { query }) {
  const { rows, older } = list;
  const narrowed = query.q || query.cell || query.until;
  return [
    heading({ title }),
    h(
      "section.panel",
      toolbar(
        filterBox("Filter by instance, cell or event", query),
        query.cell &&
          h(
            "a.button",
            { href: changed({ cell: null }), title: "Show all cells" },
            `${query.cell} ✕`,
          ),
        h(
          ".actions",
          query.until && h("span.soft", "Newer events are not shown"),
          query.until
            ? step("Resume", { until: null })
            : step("Pause", rows[0] && { until: rows[0].id }),
        ),
      ),
      eventTable(rows, narrowed ? "No recent event matches." : undefined),
      cutNote(list),
      (older || query.until) &&
        h(
          "footer.pager",
          h("span"),
          step("Newest", query.until && { until: null }),
          step("Older", older && { until: older }),
        ),
    ),
  ];
}
