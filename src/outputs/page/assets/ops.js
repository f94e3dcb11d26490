// The table of ops, with its choice of phase and view.

import { address, amend } from "./address.js";
import { byId, choice, element, note, update } from "./dom.js";
import { bar, fill, name, period, table } from "./tables.js";
import { ABSENT, counted, joined, number, percent, seconds, signed } from "./text.js";

const PHASES = { prefill: "prefill", decode: "decode", mixed: "mixed", none: "no phase" };
const SORTS = [
  ["time", "longest first"],
  ["change", "most changed first"],
];
const AGAINST = {
  baseline: "change against the baseline, at equal load",
  earlier: "change against the hour before, whatever its load",
};

// The ops whose whole names are on show.
const opened = new Set();
let redraw;

byId("search").addEventListener("input", ({ target }) => amend({ search: target.value }));
for (const id of ["by_gpu", "all_rows"])
  byId(id).addEventListener("change", ({ target }) => amend({ [id]: target.checked }));

function viewOf({ layer, clock, sampled_seconds }) {
  if (sampled_seconds != null) return "sampled kernels";
  if (layer === "step") return `${clock} time`;
  return clock === "host" ? "inside the model" : "inside the model, device time";
}

// The clipboard's own interface is closed to a page that came over plain HTTP.
function copy({ target }) {
  getSelection().selectAllChildren(target.previousSibling);
  document.execCommand("copy");
}

function opName({ op, event_type, full_name }) {
  const label = name(op, !["op", "module"].includes(event_type) && event_type);
  if (!full_name) return label;
  const isOpen = opened.has(op);
  const toggle = () => (opened[isOpen ? "delete" : "add"](op), redraw());
  return element(
    "div",
    {},
    element("button", { className: "opens", ariaExpanded: isOpen, onclick: toggle }, label),
    isOpen && element("pre", {}, full_name),
    isOpen && element("button", { key: "copy", onclick: copy }, "Copy"),
  );
}

function about(span, { steps, mean_batch }, view) {
  const { layer, clock, gpus, sampled_steps, sampled_seconds, overlap, against } = view;
  const reason = layer === "model" ? "the sampled steps took longer" : "they overlap";
  return joined(
    period(span),
    steps ? counted(steps.count, "step") : "outside any marked step",
    steps &&
      `mean ${seconds(steps.mean_seconds)}, p99 ${seconds(steps.p99_seconds)}${clock === "device" ? " on the host" : ""}`,
    mean_batch != null && `batch ${number(mean_batch)}`,
    sampled_steps != null &&
      `${layer === "model" ? "modules" : "kernels"} timed on ${counted(sampled_steps, "step")}`,
    sampled_seconds != null && `kernels timed for ${seconds(sampled_seconds)}`,
    gpus > 1 && (steps ? `mean of ${gpus} GPUs` : `${gpus} GPUs together`),
    overlap && `the rows exceed the step by ${seconds(overlap.seconds)}, as ${reason}`,
    AGAINST[against],
  );
}

function rowsOf({ ops = [], others, unattributed, layer }, cause) {
  const remark = (key, words, row) =>
    row && { ...row, key, className: "rest", label: element("span", {}, words) };
  const ofOp = (row) => {
    const key = `${row.event_type} ${row.op}`;
    const onGpu = ([gpu, part]) => ({ ...part, key: `${key} ${gpu}`, className: "gpu", label: `GPU ${gpu}` });
    const className = row.op === cause ? "cause" : "";
    return [{ ...row, key, className, label: opName(row) }, ...row.gpus.map(onGpu)];
  };
  return [
    ...ops.flatMap(ofOp),
    remark("others", others && counted(others.ops, "other op"), others),
    remark("rest", layer === "model" ? "outside the modules" : "not attributed", unattributed),
  ].filter(Boolean);
}

function change({ change, seconds: now }) {
  if (change == null) return ABSENT;
  const before = now - change;
  const share = before > 1e-9 ? ` ${signed(percent)(change / before)}` : "";
  return element("span", {}, signed(seconds)(change), element("small", {}, share));
}

// An incident outlasts the history of its time, and keeps the ops that changed most.
function keptWith({ ops = [], op: cause } = {}) {
  const row = ({ op, event_type, expected_seconds, change_seconds }) => ({
    op,
    event_type,
    seconds: expected_seconds + change_seconds,
    change: change_seconds,
    className: op === cause ? "cause" : "",
  });
  return table("Ops", ops.map(row), [
    ["Op", opName, "name"],
    ["Per step", (row) => seconds(row.seconds)],
    ["Change", change],
  ]);
}

export function showOps(service, intake) {
  redraw = () => showOps(service, intake);
  const [{ span, incident }, chosen] = [service, address()];
  const phases = span?.phases ?? [];
  const hasCause = ({ ops }) => ops.some(({ op }) => op === incident?.op);
  const phase =
    phases.find(({ phase }) => phase === chosen.phase) ??
    phases.find(({ tables }) => tables.some(hasCause)) ??
    phases[0];
  const tables = phase?.tables ?? [];
  const view = tables.find((each) => viewOf(each) === chosen.view) ?? tables.find(hasCause) ?? tables[0] ?? {};

  const present = Object.entries(PHASES).filter(([name]) => phases.some((of) => of.phase === name));
  choice("phases", present, phase?.phase, (phase) => amend({ phase }));
  const views = tables.map((each) => [viewOf(each), viewOf(each)]);
  choice("views", views, viewOf(view), (view) => amend({ view }));
  choice("sorts", view.against ? SORTS : [], span?.sort, (sort) => amend({ sort }));
  if (document.activeElement !== byId("search")) byId("search").value = chosen.search ?? "";
  for (const id of ["by_gpu", "all_rows"]) byId(id).checked = id in chosen;
  const isDetailed = ({ steps, tables }) => steps || tables[0].clock === "device";
  byId("more").hidden = intake.is_replay || !phase || phases.some(isDetailed);
  update(byId("ops").querySelector("h2"), phase && !phase.steps ? "Time by op" : "Time per step by op");

  if (!span) {
    const lost = note("The exporter has no history of this time.");
    return fill("ops", lost, keptWith(incident ?? undefined));
  }
  if (!phase) return fill("ops", note(`${period(span)} · no ops or steps`));
  const rows = rowsOf(view, incident?.op);
  const longest = Math.max(...rows.map((row) => row.seconds));
  const columns = [
    ["Op", (row) => row.label, "name"],
    ["", (row) => (longest > 0 ? bar(row.seconds / longest) : ABSENT), "bars"],
    [phase.steps ? "Per step" : "Time", (row) => seconds(row.seconds)],
    ["Change", change],
    [phase.steps ? "Of the step" : "Share", (row) => percent(row.share)],
    ["Calls", (row) => number(row.calls)],
  ];
  fill("ops", note(about(span, phase, view)), table("Ops", rows, columns));
}
