// The page shows one error at a time, so none outlives the action that caused it.

import { byId, write } from "./dom.js";

export function clearProblems() {
  for (const element of document.querySelectorAll("[role=alert]")) write(element, "");
}

export function showProblem(id, message) {
  if (byId(id).textContent === message) return;
  clearProblems();
  write(byId(id), message);
  // The key's form has the focus when it is the remedy.
  if (document.activeElement !== byId("key")) byId(id).scrollIntoView({ block: "nearest" });
}
