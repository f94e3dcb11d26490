// One chart. A pointer, a finger or the arrow keys read its values into a line beneath it.

import { element, update } from "./dom.js";
import { joined } from "./text.js";

export const style = (name) => getComputedStyle(document.body).getPropertyValue(name);
const colour = (name) => () => style(name);

const KEYS = { ArrowLeft: -1, ArrowRight: 1, PageUp: -10, PageDown: 10, Home: -1e9, End: 1e9 };
const ROUND_STEPS = Array.from(
  { length: 66 },
  (_, at) => [1, 2, 5][at % 3] * Number(`1e${Math.floor(at / 3) - 8}`),
);

// A lone point between two gaps has no line to show it.
function lonePoints(plot, series) {
  const values = plot.data[series];
  return [...values.keys()].filter((at) => values[at - 1] == null && values[at + 1] == null);
}

const hasHeight = (plot) => plot.data.slice(1).some((values) => values.some(Boolean));

export class Plot {
  readout = element("p", { className: "note readout", ariaLive: "off" });

  // `x` has the horizontal axis's `format`, `range` and uPlot's own options for it. Each of `lines`
  // has a `name`, and may be `dashed` or have `dots`. `hooks` are uPlot's.
  constructor(parent, { title, height, format, lines, x, hooks = {} }) {
    Object.assign(this, { format, lines, x });
    const label = `${title}. The arrow keys read its values.`;
    const frame = element("div", { className: "plot", tabIndex: 0, role: "group", ariaLabel: label });
    parent.append(frame, this.readout);

    const axis = { stroke: colour("--muted"), font: `11px ${style("--sans")}`, ticks: { show: false } };
    const series = ({ dashed, dots }, at) => {
      const stroke = colour(dashed ? "--muted" : ["--first", "--second"][at]);
      const points = { show: true, size: dots ? 6 : 4, stroke, fill: stroke };
      return { stroke, width: 1.75, dash: dashed && [5, 4], points: { ...points, filter: dots ? null : lonePoints } };
    };
    const options = {
      width: 0,
      height,
      padding: [10, 20, 0, 0],
      legend: { show: false },
      cursor: { y: false, drag: { x: !!hooks.setSelect, y: false, setScale: false, dist: 4 } },
      scales: {
        x: { time: x.isTime, range: x.range },
        y: { range: (_, __, top) => [0, top > 0 ? top * 1.15 : 1] },
      },
      axes: [
        { ...axis, size: 22, space: 70, grid: { show: false }, ...x.axis },
        {
          ...axis,
          size: 62,
          space: 28,
          grid: { stroke: colour("--line"), width: 1 },
          incrs: ROUND_STEPS,
          values: (plot, ticks) =>
            ticks.map((tick) => (tick === 0 || hasHeight(plot) ? format(tick) : null)),
        },
      ],
      series: [{}, ...lines.map(series)],
      hooks: { ...hooks, setCursor: [({ cursor }) => this.read(cursor.idx)] },
    };
    this.plot = new uPlot(options, [[], ...lines.map(() => [])], frame);
    new ResizeObserver(() => this.plot.setSize({ width: frame.clientWidth, height })).observe(frame);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.plot.redraw());
    frame.addEventListener("keydown", (event) => this.press(event));
    frame.addEventListener("blur", () => this.pin(null));
  }

  show(data) {
    this.plot.setData(data);
    if (this.pinned != null) queueMicrotask(() => this.pin(this.pinned));
  }

  press(event) {
    const [xs] = this.plot.data;
    if (!(event.key in KEYS) || xs.length === 0) return;
    event.preventDefault();
    const at = this.pinned == null ? xs.length : xs.findLastIndex((x) => x <= this.pinned);
    this.pin(xs[Math.max(0, Math.min(xs.length - 1, at + KEYS[event.key]))]);
  }

  // Holds the cursor at `x` while the chart moves on.
  pin(x) {
    this.pinned = x;
    this.readout.ariaLive = x == null ? "off" : "polite";
    this.plot.setCursor({ left: x == null ? -10 : this.plot.valToPos(x, "x"), top: 0 });
  }

  read(at) {
    const [x, ...values] = this.plot?.data.map((column) => column[at]) ?? [];
    const named = this.lines.map(({ name }, line) => `${name} ${this.format(values[line])}`);
    update(this.readout, x == null ? "" : joined(this.x.format(x), ...named));
  }
}
