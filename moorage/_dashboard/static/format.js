// Numbers and times in words. Times are seconds since the epoch.

const UNITS = [
  ["d", 86400],
  ["h", 3600],
  ["min", 60],
];

export const now = () => Date.now() / 1000;

export const number = (value) => value.toLocaleString("en", { maximumFractionDigits: 1 });

export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

/** Uses the largest unit of which there are at least two, as the command does. */
export function duration(seconds) {
  const [unit, size] = UNITS.find((each) => seconds >= 2 * each[1]) ?? ["s", 1];
  return `${Math.floor(Math.max(seconds, 0) / size)}\u00a0${unit}`;
}

export const ago = (time) => `${duration(now() - time)} ago`;

/** Hours come with their minutes, since an hour too few would be a wrong promise. */
export function until(time) {
  const left = time - now();
  const hasMinutes = left >= 2 * 3600 && left < 2 * 86400;
  const minutes = hasMinutes ? ` ${Math.floor((left % 3600) / 60)}\u00a0min` : "";
  return left > 0 ? `in ${duration(left)}${minutes}` : "due";
}

/** In the user's own time zone, with the day unless that is today. */
export function clock(time) {
  const date = new Date(time * 1000);
  const day =
    date.toDateString() === new Date().toDateString() ? {} : { month: "short", day: "numeric" };
  return date.toLocaleString([], { ...day, hour: "2-digit", minute: "2-digit" });
}

/** For a time that is promised. It is rounded up to the minute, as in the manager's messages. */
export const latest = (time) => clock(Math.ceil(time / 60) * 60);

export const sum = (items, value = (item) => item) =>
  items.reduce((total, item) => total + value(item), 0);
