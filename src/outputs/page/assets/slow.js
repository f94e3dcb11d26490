// The service's slow steps, and the timeline of the one that is open.

import { address, link } from "./address.js";
import { byId, element, note, update } from "./dom.js";
import { fill, name, table } from "./tables.js";
import { ABSENT, counted, joined, moment, number, seconds } from "./text.js";

const LANE_PIXELS = 22;
const MAX_LANES = 16;
const LONGEST_LISTED = 6;

export function showSlowSteps({ steps, unlisted, not_kept }, intake) {
  if (intake.is_replay) return fill("slow");
  const open = ({ id, start_unix_seconds }) =>
    element(
      "a",
      { href: link({ step: id }), ariaCurrent: address().step === id },
      moment(start_unix_seconds),
    );
  const list = table("Slow steps", steps.map((step) => ({ ...step, key: step.id })), [
    ["Began", open, "left"],
    ["Phase", (row) => (row.phase === "none" ? ABSENT : row.phase), "left"],
    ["Top op", (row) => (row.top_op == null ? ABSENT : name(row.top_op)), "name"],
    ["Batch", (row) => number(row.batch_size)],
    ["Took", (row) => seconds(row.duration_seconds)],
    ["Usual", (row) => seconds(row.usual_seconds)],
  ]);
  const none = [
    "None has arrived. An engine's plugin traces them, and so does a program that has ",
    element("code", {}, "INFEROMETER_SLOW_STEPS=on"),
    ".",
  ];
  const lost = not_kept > 0 && ` ${number(not_kept)} more were too frequent or too old to be kept.`;
  const older = element("a", { href: link({ all_rows: true }) }, `Show ${unlisted} older.`);
  const about = list ? ["Newest first. ", unlisted > 0 && older] : not_kept > 0 ? [] : none;
  fill("slow", note(...about, lost), list);
}

function shapeOf({ shape, batch_size }) {
  if (!shape) return batch_size != null && `batch ${batch_size}`;
  const prefill = `${counted(shape.prefill_tokens, "token")} of ${counted(shape.prefill_sequences, "prompt")}`;
  const decode = `${counted(shape.decode_sequences, "sequence")} decoding`;
  return joined(
    shape.prefill_sequences > 0 && `${prefill}, after ${number(shape.prefill_context)}`,
    shape.decode_sequences > 0 && `${decode}, with ${counted(shape.decode_context, "token")} of context`,
  );
}

// Without a `download`, no step is open. Without a `step`, it is no longer kept.
export function showTimeline(step, download) {
  if (!step) return update(byId("timeline"), download && note("That step is no longer kept."));
  const bars = step.bars.filter(({ lane }) => lane < MAX_LANES);
  const place = (time) => `${(100 * time) / step.seconds}%`;
  const bar = ({ name, is_stage, lane, start, seconds: length }) =>
    element(
      "div",
      {
        className: is_stage ? "stage" : name === step.top_op ? "top" : "",
        title: `${name}: ${seconds(length)}`,
        style: { left: place(start), width: place(length), top: `${lane * LANE_PIXELS}px` },
      },
      name,
    );
  const lanes = 1 + Math.max(0, ...bars.map(({ lane }) => lane));
  const usual = element("i", { style: { left: place(step.usual_seconds) } });
  const leftOut = step.left_out + step.bars.length - bars.length;
  const longest = step.bars.toSorted((a, b) => b.seconds - a.seconds).slice(0, LONGEST_LISTED);
  update(
    byId("timeline"),
    element("h3", {}, `The step at ${moment(step.start)} took ${seconds(step.seconds)}`),
    note(
      joined(
        `${seconds(step.usual_seconds)} is usual, at the dashed line`,
        shapeOf(step),
        leftOut > 0 && `${counted(leftOut, "short event")} left out`,
        step.lacks_start && "its first events were lost",
      ),
      " · ",
      element("a", { href: download, download: "" }, "Download for Perfetto"),
      " · ",
      element("a", { href: link({ step: null }) }, "Close"),
    ),
    element(
      "div",
      { className: "lanes", ariaHidden: "true", style: { height: `${lanes * LANE_PIXELS}px` } },
      ...bars.map(bar),
      usual,
    ),
    table("The step's longest events", longest, [
      ["Longest events", (row) => name(row.name, row.is_stage && "stage"), "name"],
      ["From", (row) => seconds(Math.max(row.start, 0))],
      ["Took", (row) => seconds(row.seconds)],
    ]),
  );
}
