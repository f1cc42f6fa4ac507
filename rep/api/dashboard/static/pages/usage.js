// What every running container uses.

import { view } from "../api.js";
import { h } from "../dom.js";
import { heading } from "../parts/basics.js";
import { usageTable } from "../parts/usage.js";

export const [title, section] = ["Usage", "usage"];

export const load = ({ query }) => view("usage", { sort: query.sort, page: query.page });

export const draw = (list, { query }) => [
  heading({ title }),
  h("section.panel", usageTable(list, query)),
];
