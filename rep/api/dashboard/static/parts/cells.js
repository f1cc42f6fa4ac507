// What a card and a row of the list say about a cell that is in trouble.

import { h } from "../dom.js";
import { capital } from "../format.js";
import { due } from "./evacuation.js";

export const cellNotes = ({ problem, evacuation_deadline: deadline }, nowMs) => [
  problem && h("p.note", capital(problem)),
  deadline > 0 && h("p.note", `Stops what is left at ${due(deadline, nowMs)}`),
];
