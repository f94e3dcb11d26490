// The verdict with which the page opens, and the list of incidents.

import { NOW, address, link, toIncident } from "./address.js";
import { byId, element, note, update } from "./dom.js";
import { counted, joined, length, moment, percent, serviceName, signed } from "./text.js";

const KINDS = { slower: "Slower", load: "More load", waste: "Wasted work", stalled: "Stalled" };

// For each state of the verdict: its tone, its heading and its sentence.
const STATES = {
  incident: ({ kind, text }) => [toneOf(kind), KINDS[kind], text],
  healthy: ({ change, threshold }) => [
    "good",
    "Healthy",
    `The same work takes as long as usual (${signed(percent)(change)}). A slowdown of ` +
      `${percent(threshold)} would be noticed in two minutes.`,
  ],
  suspect: ({ change }) => [
    "warning",
    "Watching",
    `The same work has just taken ${percent(change)} longer than usual. That becomes an incident ` +
      "if it lasts two minutes.",
  ],
  learning: ({ progress }) => [
    "plain",
    "Still learning",
    `Judging starts after three minutes of traffic, and ${percent(progress)} of that has been seen.`,
  ],
  new_load: () => ["plain", "Still learning", "This load is new, so it is learnt and not yet judged."],
  no_traffic: (_, { last_work }) => [
    "plain",
    "No traffic",
    last_work ? `The last work arrived at ${moment(last_work)}.` : "No work has arrived.",
  ],
  unjudged: () => [
    "plain",
    "Not judged",
    "A verdict needs steps with their shape, or requests with the times of their tokens.",
  ],
  replay: () => ["plain", "Replay", "A recording is played in a loop, and is not judged."],
};

const toneOf = (kind) => (["slower", "stalled"].includes(kind) ? "bad" : "warning");
const present = (service) => STATES[service.verdict.state](service.verdict, service);

// The incident in the address, unless it is the one that the present verdict is about.
const otherIncident = ({ incident, verdict }) => incident?.id !== verdict.id && incident;

export const headline = (service) =>
  otherIncident(service) ? `Incident of ${moment(service.incident.start)}` : present(service)[1];

function period({ start, end }) {
  if (end == null) return `since ${moment(start)}`;
  return `${moment(start)}, for ${length(end - start)}`;
}

// A verdict puts the names of ops between backticks.
const sentence = (text) =>
  text.split("`").map((part, at) => (at % 2 ? element("code", {}, part) : part));

export function showVerdict(service) {
  const { incident } = service;
  const other = otherIncident(service);
  const [tone, title, text] = other
    ? [toneOf(other.kind), KINDS[other.kind] + (other.end ? ", ended" : ""), other.verdict]
    : present(service);
  byId("verdict").className = tone;
  update(
    byId("verdict"),
    element("h2", {}, title),
    element("p", {}, ...sentence(text)),
    incident &&
      note(
        element("a", { href: link(toIncident(incident.id)) }, `Incident ${incident.id}`),
        ` · ${joined(period(incident), `noticed at ${moment(incident.noticed)}`)}`,
        other && " · ",
        other && element("a", { href: link(NOW) }, `Now: ${present(service)[1].toLowerCase()}`),
      ),
  );
}

export function showIncidents({ id, incidents, unlisted_incidents }) {
  const item = (incident) =>
    element(
      "li",
      { key: incident.id, className: toneOf(incident.kind) },
      element(
        "a",
        {
          href: link(toIncident(incident.id)),
          ariaCurrent: address().incident === String(incident.id),
        },
        `${KINDS[incident.kind]}, ${period(incident)}`,
      ),
      incident.service !== id && note(`On ${serviceName(incident.labels)}`),
      note(...sentence(incident.verdict)),
    );
  byId("incidents").hidden = incidents.length === 0;
  update(
    byId("incidents").querySelector(".body"),
    element("ul", {}, ...incidents.map(item)),
    unlisted_incidents > 0 && note(`${counted(unlisted_incidents, "older incident")} not listed.`),
  );
}
