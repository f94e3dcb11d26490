// The charts over time, each with its present figures above it, and the choice of range and span.

import { NOW, address, go } from "./address.js";
import { byId, choice, element, update } from "./dom.js";
import { Plot, style } from "./plot.js";
import * as text from "./text.js";

const RANGES = [
  [900, "15 min"],
  [3600, "1 h"],
  [21_600, "6 h"],
  [86_400, "24 h"],
];
const SHORTEST_AXIS_SECONDS = 120;

// A line is the key of a point's value, and its name.
const PANELS = [
  {
    id: "latency",
    title: "Token latency",
    format: text.seconds,
    lines: { latency: "mean", expected: "expected at this load" },
  },
  {
    id: "first_token",
    title: "Time to first token",
    format: text.seconds,
    lines: { first_p50: "p50", first_p99: "p99" },
  },
  {
    id: "token",
    title: "Token latency, percentiles",
    format: text.seconds,
    lines: { token_p50: "p50", token_p99: "p99" },
  },
  {
    id: "tokens",
    title: "Tokens per second",
    format: text.number,
    lines: { output: "output", input: "input" },
  },
  { id: "requests", title: "Requests per second", format: text.number, lines: { requests: "ended" } },
  {
    id: "queue",
    title: "Queue",
    format: text.number,
    lines: { in_flight: "in flight", waiting: "waiting" },
  },
  { id: "kv_cache", title: "KV cache", format: text.percent, lines: { kv_cache: "in use" } },
  {
    id: "preemptions",
    title: "Preemptions per second",
    format: text.number,
    lines: { preemptions: "sequences" },
  },
  { id: "copies", title: "Transfers", format: text.byteRate, lines: { h2d: "H2D", d2h: "D2H" } },
];

// What all the charts show: their axis, and the bands that are drawn behind their lines.
let scene = { axis: [0, 1], bands: [] };

function drawBands(plot) {
  const { ctx, bbox } = plot;
  const place = (time) =>
    Math.max(bbox.left, Math.min(bbox.left + bbox.width, plot.valToPos(time, "x", true)));
  ctx.save();
  for (const { start, end, colour } of scene.bands) {
    ctx.fillStyle = style(colour);
    ctx.fillRect(place(start), bbox.top, place(end) - place(start), bbox.height);
  }
  ctx.restore();
}

function chooseSpan(from, to) {
  go({ ...NOW, range: address().range ?? Math.round(scene.range), from: Math.floor(from), to: Math.ceil(to) });
}

function onDrag(plot) {
  const { left, width } = plot.select;
  plot.setSelect({ width: 0, height: 0 }, false);
  if (width > 0) chooseSpan(plot.posToVal(left, "x"), plot.posToVal(left + width, "x"));
}

const TIME = {
  isTime: true,
  format: text.moment,
  range: () => scene.axis,
  axis: {
    values: (_, ticks, __, ___, step) =>
      ticks.map((tick) => text.clock(tick).slice(0, step < 60 ? 8 : 5)),
  },
};

function chart({ id, title, format, lines }) {
  const [isLead, keys, figures] = [id === "latency", Object.keys(lines), element("dl", {})];
  const section = element("section", { id, className: "chart" }, element("h2", {}, title), figures);
  byId(isLead ? "lead" : "charts")[isLead ? "prepend" : "append"](section);
  const plot = new Plot(section, {
    title,
    format,
    height: isLead ? 200 : 120,
    lines: keys.map((key) => ({ name: lines[key], dashed: key === "expected" })),
    x: TIME,
    hooks: { drawClear: [drawBands], setSelect: [onDrag] },
  });
  return ({ charts: points, present }) => {
    section.hidden = !points.some((point) => keys.some((key) => key in point));
    if (section.hidden) return;
    plot.show(["time", ...keys].map((key) => points.map((point) => point[key] ?? null)));
    const figure = (key) =>
      element(
        "div",
        { className: key },
        element("dt", {}, lines[key]),
        element("dd", {}, format(present?.[key])),
      );
    update(figures, ...keys.map(figure));
  };
}

const charts = PANELS.map(chart);

const form = byId("span");
const asLocal = (unix) => unix * 1000 - new Date(unix * 1000).getTimezoneOffset() * 60_000;
form.addEventListener("submit", (event) => {
  event.preventDefault();
  const times = [form.from, form.to].map(({ value }) => new Date(value) / 1000);
  chooseSpan(Math.min(...times), Math.max(...times));
});

export function showCharts(service, now) {
  const { range, span, incidents, charts: points } = service;
  const band = ({ kind, start, end }) => ({
    start,
    end: end ?? now,
    colour: ["slower", "stalled"].includes(kind) ? "--bad-band" : "--warning-band",
  });
  const bands = incidents.filter((incident) => incident.service === service.id).map(band);
  const { from, incident } = address();
  if (from && span) bands.push({ ...span, colour: "--chosen-band" });
  // A young service fills the width, so that its first minutes can be read.
  const first = Math.min(points[0]?.time ?? now, now - SHORTEST_AXIS_SECONDS);
  scene = { range, bands, axis: [Math.max(now - range, first), now] };

  for (const show of charts) show(service);
  choice("ranges", RANGES, range, (range) => go({ range }));
  form.querySelector("[type=reset]").hidden = !from && !incident;
  if (span && !form.contains(document.activeElement)) {
    form.from.valueAsNumber = asLocal(Math.ceil(span.start));
    form.to.valueAsNumber = asLocal(Math.floor(span.end));
  }
}
