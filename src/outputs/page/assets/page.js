// Polls the exporter while the tab is visible, and hands each part of the page its figures.

import { NOW, address, amend, go, link, toService } from "./address.js";
import { showCharts } from "./charts.js";
import { byId, element, update } from "./dom.js";
import { showOps } from "./ops.js";
import { showSlowSteps, showTimeline } from "./slow.js";
import { showGpus, showStages, showTransfers } from "./tables.js";
import { joined, moment, serviceName } from "./text.js";
import { headline, showIncidents, showVerdict } from "./verdict.js";
import { showWelcome } from "./welcome.js";
import { showWhy } from "./why.js";

const PERIOD_MS = 2000;
const TIMEOUT_MS = 10_000;
const NOTICE_MS = 60_000;
const ASKED = ["service", "incident", "range", "from", "to", "search", "sort", "all_rows", "by_gpu"];

// In an application's router the page is a folder deeper, and the probes are not mounted.
const isAttached = location.pathname.endsWith("/metrics/live");
const SLOW_STEPS_PATH = isAttached ? "../slow-steps" : "slow-steps";
for (const own of document.querySelectorAll("footer .own")) own.hidden = isAttached;

let polling;
// The service of the last answer, and a notice of something that happened while the page was open.
let last;
let event;

async function get(path, signal) {
  // A relative address would inherit a password in the page's own, which fetch refuses.
  const url = new URL(path, location.origin + location.pathname);
  const response = await fetch(url, {
    signal: AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT_MS)]),
  });
  if (!response.ok) throw Object.assign(new Error(), { status: response.status });
  return response.json();
}

function say(state, ...notice) {
  document.body.dataset.state = state;
  update(byId("state"), state);
  update(byId("notice"), ...notice);
}

const serviceLink = ({ id, identity }) =>
  element("a", { href: link(toService(id)) }, serviceName(identity));

function showServices({ services, unlisted_services, service }) {
  const option = ({ id, identity, state, has_incident }) =>
    element(
      "option",
      { key: id, value: id },
      `${has_incident ? "⚠ " : ""}${serviceName(identity)}${state === "live" ? "" : ` (${state})`}`,
    );
  const more = `and ${unlisted_services} more`;
  const chooser = byId("services");
  update(
    chooser,
    ...services.map(option),
    unlisted_services > 0 && element("option", { disabled: true }, more),
  );
  if (chooser.value !== (service?.id ?? "")) chooser.value = service?.id ?? "";
  chooser.hidden = services.length === 0;
}

function noticeOf({ service, services }) {
  const { incident, service: wanted } = address();
  if (incident && String(service?.incident?.id) !== incident && !address().from)
    return [`This exporter keeps no incident ${incident}. It may be on another node.`];
  if (!service) {
    const others = services.length > 0 ? " Choose another above." : "";
    return wanted ? [`This exporter holds nothing of the service in this address.${others}`] : [];
  }
  if (service.successor)
    return ["This service no longer sends. It was followed by ", serviceLink(service.successor), "."];
  return event?.about === service.id && Date.now() < event.until ? event.notice : [];
}

// Notes a restart, and moves on to the new pod or version if the page was watching the old one.
function follow(service) {
  const [before, { incident, from }] = [last?.id === service.id ? last : null, address()];
  const tell = (about, ...notice) => (event = { about, notice, until: Date.now() + NOTICE_MS });
  const wasSending = ["live", "idle"].includes(service.state) || before?.wasSending;
  last = { ...service, wasSending, start: service.start ?? before?.start };
  if (before?.start && before.start !== last.start)
    tell(service.id, `Counting began again at ${moment(service.start)}, after a restart or an expiry.`);
  if (service.successor && wasSending && !incident && !from) {
    tell(service.successor.id, "This replaced ", serviceLink(service), ", which stopped sending.");
    go({ service: service.successor.id, step: null });
  } else if (address().service !== service.id) {
    amend({ service: service.id });
  }
}

function show(answer) {
  const { service, intake } = answer;
  if (service) follow(service);
  say(service?.state ?? "waiting", ...noticeOf(answer));
  showServices(answer);
  showWelcome(answer.services.length === 0 && intake);
  showGpus(answer.gpus, service?.capture);
  byId("service").hidden = !service;
  byId("report").href = `live/report${service ? `?service=${service.id}` : ""}`;
  const about = service ? [headline(service), serviceName(service.identity)] : [];
  document.title = joined(...about, "inferometer");
  if (!service) return;
  showVerdict(service);
  showIncidents(service);
  showCharts(service, answer.now);
  showWhy(service);
  showOps(service, intake);
  showStages(service.span);
  showTransfers(service.span);
  showSlowSteps(service.slow_steps, intake);
}

function showOffline({ status }) {
  const again = element("a", { href: "#" }, "Start again");
  if (status === 400) return say("offline", "This address is malformed. ", again, ".");
  const cause = status ? `answers with status ${status}` : "does not answer";
  say("offline", `The exporter ${cause}. All figures are from before that. Trying again.`);
}

// Asks once in each period, and never twice at a time.
async function poll(signal) {
  const asked = Object.entries(address()).filter(([key]) => ASKED.includes(key));
  while (!signal.aborted) {
    const pause = new Promise((resolve) => setTimeout(resolve, PERIOD_MS));
    await get(`live/data?${new URLSearchParams(asked)}`, signal)
      .then(show, (error) => signal.aborted || showOffline(error))
      .catch(reportError);
    await pause;
  }
}

function open() {
  polling?.abort();
  if (document.hidden) return;
  polling = new AbortController();
  poll(polling.signal);
  const { step } = address();
  const id = encodeURIComponent(step);
  if (!step) return showTimeline();
  get(`live/slow-step/${id}`, polling.signal).then(
    (timeline) => showTimeline(timeline, `${SLOW_STEPS_PATH}/${id}.json`),
    // The poll says that the exporter is down.
    () => {},
  );
}

byId("services").addEventListener("change", ({ target }) => go(toService(target.value)));
byId("span").addEventListener("reset", () => go(NOW));
document.addEventListener("visibilitychange", open);
addEventListener("hashchange", open);
open();
