// Tables in general, and those of stages, copies and GPUs.

import { byId, element, note, update } from "./dom.js";
import * as text from "./text.js";
const { joined, counted, seconds, number, percent, signed, ABSENT } = text;

// A column is a heading, a function from a row to its cell, and a class. An empty one is left out.
// A row may have a `key` and a `className`. A table that is too wide scrolls, also by keyboard.
export function table(label, rows, columns) {
  if (rows.length === 0) return null;
  const shown = columns.filter(([, read]) => rows.some((row) => read(row) !== ABSENT));
  const line = (tag, { key, className = "" }, content) =>
    element(
      "tr",
      { key, className },
      ...shown.map((column) => element(tag, { className: column[2] ?? "" }, content(column))),
    );
  const head = line("th", {}, ([heading]) => heading);
  const body = rows.map((row) => line("td", row, ([, read]) => read(row)));
  return element(
    "div",
    { className: "scrolls", tabIndex: 0, role: "group", ariaLabel: label },
    element("table", {}, element("thead", {}, head), element("tbody", {}, ...body)),
  );
}

// Without any content, the section is hidden.
export function fill(id, ...content) {
  byId(id).hidden = !content.some(Boolean);
  update(byId(id).querySelector(".body"), ...content.filter(Boolean));
}

export const name = (label, kind) =>
  element("span", {}, element("bdi", {}, label), kind && element("small", {}, ` ${kind}`));

export const bar = (share) =>
  element("div", { className: "bar", ariaHidden: "true", style: { width: `${share * 100}%` } });

export const period = ({ start, end }) => `${text.moment(start)} to ${text.moment(end)}`;

export function showStages(span) {
  const stages = table("Stages", span?.stages ?? [], [
    ["Stage", (row) => name(row.stage), "name"],
    ["p50", (row) => seconds(row.p50_seconds)],
    ["p99", (row) => seconds(row.p99_seconds)],
    ["Count", (row) => number(row.count)],
  ]);
  fill("stages", stages && note(period(span)), stages);
}

export function showTransfers(span) {
  const { rows = [], others } = span?.transfers ?? {};
  const copies = table("Copies", rows, [
    ["Op", (row) => name(row.op, row.event_type), "name"],
    ["GPU", (row) => row.gpu ?? ABSENT],
    ["Bytes", (row) => text.bytes(row.bytes)],
    ["Copies", (row) => number(row.calls)],
    ["While copying", (row) => text.byteRate(row.bandwidth)],
    ["Change", (row) => signed(percent)(row.change)],
  ]);
  const change = rows.some((row) => row.change != null) && "bandwidth against the hour before";
  const more = others > 0 && `${counted(others, "smaller row")} not shown`;
  fill("transfers", copies && note(joined(period(span), change, more)), copies);
}

export function showGpus(gpus, capture) {
  const within = (format, value, limit) =>
    value == null || limit == null ? format(value) : `${format(value)} of ${format(limit)}`;
  const meter = (share) =>
    element("div", { className: "meter" }, element("div", {}, bar(Math.min(share, 1))), percent(share));
  const throttled = (reasons) =>
    element("span", { className: "throttled" }, reasons.join(", ").replaceAll("_", " "));
  const about = gpus.some((gpu) => gpu.busy != null)
    ? "Busy is the share of recent time with this service's work. Readings are of the whole GPU."
    : "Each GPU's latest readings.";
  const notes = [gpus.length > 0 && about, capture && `${capture}.`].filter(Boolean);
  const readings = table("GPUs", gpus, [
    ["GPU", (gpu) => name(joined(gpu.gpu, gpu.model)), "left"],
    ["Busy", (gpu) => (gpu.busy == null ? ABSENT : meter(gpu.busy))],
    ["Utilization", (gpu) => percent(gpu.utilization)],
    ["Memory", (gpu) => within(text.gibibytes, gpu.memory_bytes, gpu.memory_limit_bytes)],
    ["Power", (gpu) => within(text.watts, gpu.watts, gpu.limit_watts)],
    ["Hottest", (gpu) => text.celsius(gpu.celsius)],
    ["Clock", (gpu) => text.hertz(gpu.hertz)],
    ["Throttled by", (gpu) => (gpu.throttled.length > 0 ? throttled(gpu.throttled) : ABSENT)],
  ]);
  fill("gpus", notes.length > 0 && note(notes.join(" ")), readings);
}
