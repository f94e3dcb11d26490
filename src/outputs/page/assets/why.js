// Why latency changed: the waterfall from load to ops, and the cost of a step by batch size.

import { byId, element, note, update } from "./dom.js";
import { Plot } from "./plot.js";
import { table } from "./tables.js";
import { ABSENT, number, percent, seconds, signed } from "./text.js";

function waterfall({ title, before, after, bars }) {
  let level = before;
  const steps = bars.map((bar) => ({ ...bar, from: level, to: (level += bar.seconds) }));
  const rows = [
    { name: "usual", kind: "whole", from: 0, to: before },
    ...steps,
    { name: "in this span", kind: "whole", from: 0, to: after },
  ];
  const top = Math.max(...rows.map(({ to }) => to));
  const share = (time) => `${(100 * Math.max(time, 0)) / top}%`;
  const bar = ({ kind, from, to }) =>
    element("div", {
      className: `bar ${kind}`,
      style: { marginLeft: share(Math.min(from, to)), width: share(Math.abs(to - from)) },
    });
  const label = ({ name, kind, measure }) =>
    element(
      "span",
      {},
      kind === "op" ? element("code", {}, name) : name,
      measure && element("small", {}, ` ${measure.join(" → ")}`),
    );
  const change = (format) => (row) => (row.kind === "whole" ? ABSENT : format(row.seconds));
  return table(title, rows, [
    [title, label, "name"],
    ["", bar, "bars"],
    ["Time", (row) => (row.kind === "whole" ? seconds(row.to) : signed(seconds)(row.seconds))],
    ["Of usual", change((time) => signed(percent)(time / before))],
  ]);
}

const costs = new Plot(byId("cost"), {
  title: "Step time by batch size",
  height: 130,
  format: seconds,
  lines: [
    { name: "now", dots: true },
    { name: "before", dots: true, dashed: true },
  ],
  x: {
    isTime: false,
    format: (batch) => `batch ${number(batch)}`,
    range: (_, __, most) => [0, (most ?? 1) + 1],
    axis: { space: 40, incrs: [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048] },
  },
});

export function showWhy({ waterfalls, batch_costs, incident }) {
  // An incident is explained by the latency that it is about.
  const shown = incident?.signal === "time_to_first_token" ? waterfalls.at(-1) : waterfalls[0];
  byId("why").hidden = !shown;
  if (shown) {
    const against = "Against the last hour or so of traffic without incidents.";
    update(byId("why"), element("h2", {}, "What changed"), note(against), waterfall(shown));
  }
  byId("cost").hidden = !batch_costs?.some(({ now }) => now != null);
  if (batch_costs) costs.show(["batch", "now", "before"].map((key) => batch_costs.map((cost) => cost[key])));
}
