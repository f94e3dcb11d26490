// What is on show lives in the address, so that a copy of it opens the same.

export const address = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

// The present address with `changes`. A value that is null, false or empty takes its key out.
export function link(changes) {
  const entries = Object.entries({ ...address(), ...changes });
  return `#${new URLSearchParams(entries.filter(([, value]) => value || value === 0))}`;
}

export const go = (changes) => (location.hash = link(changes));

// For a change that the Back button should not undo.
export const amend = (changes) => location.replace(link(changes));

// The changes that leave an incident or a span of the past.
export const NOW = { incident: null, from: null, to: null, range: null };

// The changes that lead to an incident, whose service and span follow from it.
export const toIncident = (id) => ({ ...NOW, incident: id, phase: null, view: null, sort: null });

export const toService = (id) => ({ ...NOW, service: id, step: null, phase: null, view: null });
