// Quantities as text.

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
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const joined = (...parts) => parts.filter(Boolean).join(" · ");

export const signed = (format) =>
  orAbsent((value) => (value === 0 ? "0" : `${value < 0 ? "−" : "+"}${format(Math.abs(value))}`));

const date = (unix) => new Date(unix * 1000);
const day = (unix) => date(unix).toLocaleDateString("en-GB", { day: "numeric", month: "short" });
export const clock = (unix) => date(unix).toLocaleTimeString("en-GB");

// The local time, with its date unless that is today's.
export const moment = (unix) =>
  day(unix) === day(Date.now() / 1000) ? clock(unix) : `${day(unix)} ${clock(unix)}`;

export function length(seconds) {
  if (seconds < 120) return `${Math.round(seconds)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${digits.format(seconds / 3600)} h`;
}

export const serviceName = ({ "service.name": name = "unnamed service", ...others }) =>
  joined(name, ...Object.values(others));
