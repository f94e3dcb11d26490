// The four charts, each with its present figures above it. Their history lives in this tab alone.

import * as text from "./text.js";
const { element, update, joined, counted } = text;

const KEPT_SECONDS = 300;
const SHORTEST_AXIS_SECONDS = 60;
const HEIGHT = 132;

const quantiles = (title, key, noun) => ({
  key,
  title,
  format: text.seconds,
  lines: { p50: (f) => f[key]?.p50_seconds, p99: (f) => f[key]?.p99_seconds },
  exists: ({ overall }) => overall[key],
  note: ({ overall: { [key]: all } }) =>
    `Since the start: p50 ${text.seconds(all.p50_seconds)}, p99 ${text.seconds(all.p99_seconds)}` +
    ` of ${counted(all.count, noun)}`,
});

const PANELS = [
  quantiles("Time to first token", "first_token", "request"),
  quantiles("Inter-token latency", "inter_token", "token"),
  {
    ...quantiles("Time per output token", "per_output_token", "request"),
    exists: ({ overall }) => overall.per_output_token && !overall.inter_token,
  },
  {
    key: "tokens",
    title: "Tokens per second",
    format: text.number,
    lines: { output: (f) => f.output_tokens?.per_second, input: (f) => f.input_tokens?.per_second },
    exists: ({ overall }) => overall.output_tokens || overall.input_tokens || overall.requests,
    note: ({ overall, recent, in_flight }) =>
      joined(
        recent?.requests?.per_second != null &&
          `${text.number(recent.requests.per_second)} requests/s`,
        in_flight != null && `${text.number(in_flight)} in flight`,
        overall.output_tokens && `${text.number(overall.output_tokens.total)} generated in all`,
      ),
  },
  {
    key: "copies",
    title: "Transfers",
    format: text.byteRate,
    lines: { H2D: (f) => f.h2d?.per_second, D2H: (f) => f.d2h?.per_second },
    exists: ({ overall }) => overall.h2d || overall.d2h,
    note({ overall, recent }) {
      const speeds = (figures) =>
        ["h2d", "d2h"]
          .filter((key) => figures?.[key]?.while_copying != null)
          .map((key) => `${key.toUpperCase()} ${text.byteRate(figures[key].while_copying)}`)
          .join(", ");
      if (speeds(recent)) return `While copying: ${speeds(recent)}`;
      return speeds(overall) && `While copying, since the start: ${speeds(overall)}`;
    },
  },
];

const style = (name) => getComputedStyle(document.body).getPropertyValue(name);
const colour = (name) => () => style(name);

// A lone point between two gaps has no line to show it.
function lonePoints(plot, series) {
  const values = plot.data[series];
  return [...values.keys()].filter((at) => values[at - 1] == null && values[at + 1] == null);
}

const hasHeight = (plot) => plot.data.slice(1).some((values) => values.some(Boolean));

function options(format, onCursor) {
  const axis = {
    stroke: colour("--muted"),
    font: `11px ${style("--sans")}`,
    ticks: { show: false },
  };
  const line = (name) => ({
    stroke: colour(name),
    width: 1.75,
    points: { show: true, size: 4, fill: colour(name), filter: lonePoints },
  });
  return {
    width: 0,
    height: HEIGHT,
    padding: [10, 22, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false }, sync: { key: "time" } },
    scales: {
      x: { range: (_, from, to) => [Math.min(from, to - SHORTEST_AXIS_SECONDS), to] },
      y: { range: (_, __, top) => [0, top > 0 ? top * 1.15 : 1] },
    },
    axes: [
      {
        ...axis,
        size: 22,
        space: 80,
        grid: { show: false },
        values: (_, ticks) => ticks.map(text.clock),
      },
      {
        ...axis,
        size: 62,
        space: 28,
        grid: { stroke: colour("--line"), width: 1 },
        incrs: Array.from(
          { length: 66 },
          (_, at) => [1, 2, 5][at % 3] * Number(`1e${Math.floor(at / 3) - 8}`),
        ),
        values: (plot, ticks) =>
          ticks.map((tick) => (tick === 0 || hasHeight(plot) ? format(tick) : null)),
      },
    ],
    series: [{}, line("--first"), line("--second")],
    hooks: { setCursor: [onCursor] },
  };
}

class Chart {
  data = [[], [], []];
  figures = element("dl");
  note = element("p", { className: "note" });

  constructor(panel) {
    const frame = element("div", { className: "plot", ariaHidden: "true" });
    const title = element("h2", {}, panel.title);
    this.panel = panel;
    this.section = element(
      "section",
      { id: panel.key, hidden: true },
      title,
      this.figures,
      frame,
      this.note,
    );
    document.getElementById("charts").append(this.section);
    this.plot = new uPlot(
      options(panel.format, () => this.showFigures()),
      this.data,
      frame,
    );
    new ResizeObserver(() =>
      this.plot.setSize({ width: frame.clientWidth, height: HEIGHT }),
    ).observe(frame);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.plot.redraw());
  }

  add(time, service) {
    const values = Object.values(this.panel.lines).map(
      (read) => read(service?.recent ?? {}) ?? null,
    );
    const from = this.data[0].findLastIndex((old) => old < time - KEPT_SECONDS) + 1;
    const to = this.data[0].findLastIndex((old) => old < time) + 1;
    this.data = [time, ...values].map((value, at) => [...this.data[at].slice(from, to), value]);
    if (service) {
      this.section.hidden = !this.panel.exists(service);
      if (!this.section.hidden) update(this.note, this.panel.note(service));
    }
    this.plot.setData(this.data);
    this.showFigures();
  }

  // Those under the pointer, or else the newest.
  showFigures() {
    const at = this.plot?.cursor.idx ?? -1;
    const figure = (name, line) =>
      element(
        "div",
        {},
        element("dt", {}, name),
        element("dd", {}, this.panel.format(this.data[line + 1].at(at))),
      );
    update(this.figures, ...Object.keys(this.panel.lines).map(figure));
  }
}

const charts = PANELS.map((panel) => new Chart(panel));

// Without a service, or its recent figures, the point is a gap.
export function addPoint(service, time = Date.now() / 1000) {
  for (const chart of charts) chart.add(time, service);
  document.getElementById("charts").hidden = charts.every((chart) => chart.section.hidden);
}

export function clearCharts() {
  for (const chart of charts) [chart.data, chart.section.hidden] = [[[], [], []], true];
  addPoint(null);
}
