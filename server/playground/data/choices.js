// The model, the voice and the language. When one is chosen, the others follow if they must.

import { listModels, listVoices, readVoice } from "./api.js";
import { byId, write } from "./dom.js";
import { showProblem } from "./problems.js";

const REMEMBERED = ["text", "model", "voice", "language", "speed"];
const STORAGE_KEY = `stretto ${location.pathname}`;

/** The listings. `voices` leaves out the built-in one. */
export const served = { models: [], voices: [] };
export const cloners = () => served.models.filter((model) => model.clip_seconds);

let matching = Promise.resolve();
let remembered = {};

/** Resolves once the model suits the voice. */
export const matched = () => matching;

export function request() {
  return {
    input: byId("text").value,
    model: byId("model").value || undefined,
    voice: byId("voice").value || undefined,
    language: byId("language").value,
    speed: byId("speed").valueAsNumber,
  };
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
  match("model");
}

export function chooseVoice(name) {
  byId("voice").value = name;
  if (!byId("voice").value) byId("voice").value = "default"; // it is not on offer
  match("voice");
}

/** `kept` is the choice that stays. */
function match(kept) {
  matching = matching.then(async () => {
    write(byId("choice-note"), "");
    await matchModelAndVoice(kept).catch((error) => {
      if (error.cause !== 401) showProblem("problem", error.message);
    });
    offerLanguages();
    byId("request").dispatchEvent(new Event("input"));
  });
}

async function matchModelAndVoice(kept) {
  const { model, voice } = request();
  if (!voice || voice === "default") return;
  const { models, source } = await readVoice(voice);
  if (model !== request().model || voice !== request().voice) return; // a later match is waiting
  const wantsOwnModel = kept === "voice" && source === "character";
  if (model === models[0] || (models.includes(model) && !wantsOwnModel)) return;
  if (kept === "voice" && models.length) {
    byId("model").value = models[0];
    write(byId("choice-note"), `The model is now ${models[0]}, which can speak as “${voice}”.`);
  } else {
    byId("voice").value = "default";
    const who = models.length ? `${model} cannot` : "No model here can";
    write(byId("choice-note"), `${who} speak as “${voice}”, so the voice is now the default.`);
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

byId("model").onchange = () => match("model");
byId("voice").onchange = () => match("voice");
