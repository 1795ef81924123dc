// Text only ever enters the page through `textContent` and `value`, so it stays text.

export const byId = (id) => document.getElementById(id);

/** Writes only a change, or a screen reader would repeat a status on every frame. */
export function write(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** A few names, and how many more there are. */
export function some(names) {
  const more = names.length - 3;
  return more > 0 ? `${names.slice(0, 3).join(", ")} and ${more} more` : names.join(", ");
}

export function duration(seconds) {
  if (seconds === undefined) return "–";
  return seconds < 1 ? `${Math.round(seconds * 1000)} ms` : `${seconds.toFixed(2)} s`;
}
