// Numbers, sizes and times, as people read them.

const grouped = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const timeOfDay = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });

export const number = (value) => grouped.format(value);

export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;

export const sum = (counts) => Object.values(counts).reduce((a, b) => a + b, 0);

export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export const sentence = (text) => capital(text).replace(/\.?$/, ".");

export function size(mb) {
  if (mb >= 2 ** 20) return `${number(mb / 2 ** 20)} TB`;
  return mb >= 2 ** 10 ? `${number(mb / 2 ** 10)} GB` : `${number(mb)} MB`;
}

export function bytes(n) {
  if (n >= 2 ** 20) return size(n / 2 ** 20);
  return n >= 2 ** 10 ? `${number(n / 2 ** 10)} KB` : `${n} B`;
}

export const limit = (mb) => (mb ? size(mb) : "no limit");

export function duration(ms) {
  const s = Math.max(0, Math.floor(ms / 1000));
  if (s < 60) return `${s} s`;
  if (s < 3600) return `${Math.floor(s / 60)} min`;
  return s < 172_800 ? `${Math.floor(s / 3600)} h` : `${Math.floor(s / 86_400)} days`;
}

/** Like `duration`, but to the second, for a deadline. */
export function exactDuration(ms) {
  const s = Math.max(0, Math.ceil(ms / 1000));
  const units = { h: Math.floor(s / 3600), min: Math.floor(s / 60) % 60, s: s % 60 };
  const parts = Object.entries(units).filter(([, n]) => n);
  return parts.map(([unit, n]) => `${n} ${unit}`).join(" ") || "0 s";
}

export const elapsed = (ms) => (ms < 1000 ? `${Math.max(0, Math.round(ms))} ms` : duration(ms));

/** The API's times are in nanoseconds. */
export const toMs = (ns) => Math.floor(ns / 1e6);

export const clock = (ms) => timeOfDay.format(ms);

export const instanceName = ({ guid, index }) => (index === null ? guid : `${guid}/${index}`);
