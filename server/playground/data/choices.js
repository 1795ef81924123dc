// The model, the voice and the language. When one is chosen, the others follow if they must.

import { listModels, listVoices, readVoice } from "./api.js";
import { byId, write } from "./dom.js";
import { showProblem } from "./problems.js";

const REMEMBERED = ["text", "model", "voice", "language", "speed"];
const STORAGE_KEY = `stretto ${location.pathname}`;

/** The listings. `voices` leaves out the built-in one. */
export const served = { models: [], voices: [] };
export const cloners = () => served.models.filter((model) => model.clip_seconds);

let matching; // the latest look-up of which models suit the voice
let kept = "model"; // the one of the two that the user chose last
let modelIsAutomatic = false; // the page chose it, for some voice
let remembered = {};

export function request() {
  return {
    input: byId("text").value,
    model: byId("model").value || undefined,
    voice: byId("voice").value || undefined,
    language: byId("language").value,
    speed: byId("speed").valueAsNumber,
  };
}

/** The request, once its model suits its voice. */
export async function matchedRequest() {
  const latest = matching;
  await latest;
  return latest === matching ? request() : matchedRequest();
}

function fill(id, options) {
  const chosen = byId(id).value || remembered[id];
  byId(id).replaceChildren(...options);
  if (options.some(({ value }) => value === chosen)) byId(id).value = chosen;
}

export async function loadChoices() {
  [served.models, served.voices] = await Promise.all([listModels(), listVoices()]);
  const label = ({ id, clip_seconds }) => `${id} (${clip_seconds ? "clones" : "one voice"})`;
  fill("model", served.models.map((model) => new Option(label(model), model.id)));
  const names = cloners().length ? served.voices.map((voice) => voice.name) : [];
  fill("voice", ["default", ...names].map((name) => new Option(name, name)));
  match();
}

export function chooseVoice(name) {
  byId("voice").value = name;
  if (!byId("voice").value) byId("voice").value = "default"; // it is not on offer
  kept = "voice";
  match();
}

function chooseModel() {
  kept = "model";
  modelIsAutomatic = false;
  match();
}

/** Changes the model or the voice, if the two do not work together. The latest call wins. */
export function match() {
  const { voice = "default" } = request();
  write(byId("choice-note"), "");
  const lookUp = voice === "default" ? undefined : readVoice(voice);
  const current = Promise.allSettled([lookUp]).then(([{ value: details, reason: error }]) => {
    if (current !== matching) return;
    if (details) matchModelAndVoice(details);
    if (error && error.cause !== 401) showProblem("problem", error.message);
    offerLanguages();
    byId("request").dispatchEvent(new Event("input"));
  });
  matching = current;
}

function matchModelAndVoice({ name, models, source }) {
  const { model } = request();
  // A character's voice takes its own model, and that model must not outlast it.
  const wantsFirst = kept === "voice" && (source === "character" || modelIsAutomatic);
  if (wantsFirst ? model === models[0] : models.includes(model)) return;
  if (kept === "voice" && models.length) {
    byId("model").value = models[0];
    modelIsAutomatic = true;
    write(byId("choice-note"), `The model is now ${models[0]}, which can speak as “${name}”.`);
  } else {
    byId("voice").value = "default";
    const who = models.length ? `${model} cannot` : "No model here can";
    write(byId("choice-note"), `${who} speak as “${name}”, so the voice is now the default.`);
  }
}

function offerLanguages() {
  const spoken = served.models.find(({ id }) => id === request().model)?.languages;
  const select = byId("language");
  for (const option of select.options) option.disabled = spoken?.includes(option.value) === false;
  if (select.selectedOptions[0]?.disabled ?? true) select.value = "auto";
}

/** The form outlasts a reload, and leaving the page, for as long as the tab is open. */
export function rememberChoices() {
  try {
    remembered = JSON.parse(sessionStorage.getItem(STORAGE_KEY)) ?? {};
  } catch {
    return; // the browser forbids storage
  }
  for (const id of REMEMBERED) byId(id).value = remembered[id] ?? byId(id).value;
  addEventListener("pagehide", () => {
    for (const id of REMEMBERED) remembered[id] = byId(id).value || remembered[id];
    sessionStorage.setItem(STORAGE_KEY, JSON.stringify(remembered));
  });
}

byId("model").onchange = chooseModel;
byId("voice").onchange = ({ target }) => chooseVoice(target.value);
