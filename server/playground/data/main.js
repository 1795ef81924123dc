// Fills the form from the server, and connects it to the parts of the page.

import { auth, checkAccess, listModels, listVoices } from "./api.js";
import { curlCommand } from "./curl.js";
import { byId, write } from "./dom.js";
import * as ensemble from "./ensemble.js";
import * as solo from "./solo.js";
import { offerVoices } from "./voices.js";

function request() {
  return {
    input: byId("text").value,
    model: byId("model").value || undefined,
    voice: byId("voice").value || undefined,
    language: byId("language").value,
    speed: byId("speed").valueAsNumber,
  };
}

function showRequest() {
  write(byId("speed-shown"), `${request().speed.toFixed(2)}×`);
  if (!byId("curl-box").hidden) byId("curl").value = curlCommand(request());
  write(byId("curl-note"), "");
}

function fill(select, names, chosen = select.value) {
  select.replaceChildren(...names.map((name) => new Option(name, name, false, name === chosen)));
}

async function loadChoices(voice) {
  write(byId("page-problem"), "");
  try {
    const [models, voices] = await Promise.all([listModels(), listVoices()]);
    fill(byId("model"), models);
    fill(byId("voice"), voices, voice);
    await checkAccess();
    if (byId("key-form").contains(document.activeElement)) byId("text").focus();
    byId("key-form").hidden = true;
  } catch (error) {
    if (byId("key-form").hidden) write(byId("page-problem"), error.message);
  }
  showRequest();
}

auth.onRefused = () => {
  byId("key-form").hidden = false;
  byId("key").focus();
  const note = auth.key ? "The server refused that key." : "This server needs its API key.";
  write(byId("key-note"), `${note} The page keeps it only until you leave or reload.`);
};

byId("key-form").onsubmit = (event) => {
  event.preventDefault();
  auth.key = byId("key").value.trim();
  loadChoices();
};

byId("request").oninput = showRequest;

byId("request").onsubmit = (event) => {
  event.preventDefault();
  ensemble.stop();
  solo.speak(request());
};

byId("start-streams").onclick = () => {
  solo.stop();
  ensemble.toggle(request());
};

byId("copy").onclick = async () => {
  byId("curl-box").hidden = false;
  showRequest();
  try {
    await navigator.clipboard.writeText(byId("curl").value);
    write(byId("curl-note"), "Copied.");
  } catch {
    // Over plain HTTP there is no clipboard, except by the old command.
    byId("curl").focus();
    byId("curl").select();
    const copied = document.execCommand("copy");
    write(byId("curl-note"), copied ? "Copied." : "Selected. Press Ctrl+C or ⌘+C to copy it.");
  }
};

document.onkeydown = (event) => {
  if (byId("voice-dialog").open || event.isComposing) return;
  if (event.key === "Escape") {
    solo.stop();
    ensemble.stop();
  } else if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    byId("request").requestSubmit();
  }
};

offerVoices(loadChoices);
showRequest();
loadChoices();
