// A team has the same colour on every page. With more teams than colours, some share one.

const COLOURS = 10;
const numbers = new Map();

export function setTeams(names) {
  names.forEach(teamClass);
}

/** A team keeps its colour when others come and go. */
export function teamClass(name) {
  if (!numbers.has(name)) numbers.set(name, numbers.size % COLOURS);
  return `team-${numbers.get(name)}`;
}
