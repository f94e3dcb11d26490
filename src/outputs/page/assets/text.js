// Quantities as text, and text as elements. Nothing on the page is ever parsed as HTML.

export const ABSENT = "–";

const digits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const orAbsent = (format) => (value) => (value == null ? ABSENT : format(value));

// `units` rise by thousands from `smallest`.
function scaled(smallest, units) {
  return orAbsent((value) => {
    if (value === 0) return "0";
    let [rest, at] = [value / smallest, 0];
    for (; rest >= 999.5 && at < units.length - 1; at++) rest /= 1000;
    return `${digits.format(rest)} ${units[at]}`;
  });
}

export const seconds = scaled(1e-9, ["ns", "µs", "ms", "s"]);
export const bytes = scaled(1, ["B", "kB", "MB", "GB", "TB", "PB"]);
export const byteRate = scaled(1, ["B/s", "kB/s", "MB/s", "GB/s", "TB/s"]);
export const hertz = scaled(1e6, ["MHz", "GHz"]);
export const number = orAbsent((value) => (value < 100 ? digits : whole).format(value));
export const percent = orAbsent((share) => `${(share * 100).toFixed(share < 0.0995 ? 1 : 0)}%`);
export const watts = orAbsent((value) => `${whole.format(value)} W`);
export const celsius = orAbsent((value) => `${whole.format(value)} °C`);
export const gibibytes = orAbsent((value) => `${(value / 2 ** 30).toFixed(1)} GiB`);
export const clock = (unix) => new Date(unix * 1000).toLocaleTimeString("en-GB");
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const joined = (...parts) => parts.filter(Boolean).join(" · ");

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Changes only what differs, so that focus, a selection and an open menu outlast a poll.
export function update(parent, ...children) {
  const wanted = element("div", {}, ...children);
  const fresh = [...wanted.childNodes];
  while (parent.childNodes.length > fresh.length) parent.lastChild.remove();
  fresh.forEach((node, at) => {
    const old = parent.childNodes[at];
    if (!old) parent.append(node);
    else if (!old.cloneNode().isEqualNode(node.cloneNode())) old.replaceWith(node);
    else if (old.nodeType === Node.ELEMENT_NODE) update(old, ...node.childNodes);
  });
}
