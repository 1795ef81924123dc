// Fills the form from the server, and connects it to the parts of the page.

import { auth, checkAccess } from "./api.js";
import { chooseVoice, loadChoices, matched, rememberChoices, request } from "./choices.js";
import { curlCommand } from "./curl.js";
import { byId, write } from "./dom.js";
import * as ensemble from "./ensemble.js";
import { offerNewVoices } from "./new-voice.js";
import { wakeAudio } from "./player.js";
import { clearProblems, showProblem } from "./problems.js";
import * as solo from "./solo.js";
import { editTranscript, offerCorrections } from "./transcript.js";
import { offerVoiceList, showVoices, stopClip } from "./voice-list.js";

function showRequest() {
  write(byId("speed-shown"), `${request().speed.toFixed(2)}×`);
  if (!byId("curl-box").hidden) byId("curl").value = curlCommand(request());
  write(byId("curl-note"), "");
}

async function load() {
  try {
    await loadChoices();
    showVoices();
    byId("add-voice").disabled = false;
    await checkAccess();
    if (byId("key-form").contains(document.activeElement)) byId("text").focus();
    byId("key-form").hidden = true;
  } catch (error) {
    if (error.cause !== 401) showProblem("page-problem", error.message);
  }
}

function silence() {
  solo.stop();
  ensemble.stop();
  stopClip();
}

/** Runs `play` with the form's request, once nothing else is playing. */
async function playAlone(play) {
  clearProblems();
  wakeAudio();
  await matched();
  silence();
  play(request());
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
  clearProblems();
  load();
};

byId("request").oninput = showRequest;
byId("text").oninput = clearProblems;

byId("request").onsubmit = (event) => {
  event.preventDefault();
  if (request().input.trim()) playAlone(solo.speak);
  else showProblem("problem", "Type something to say first.");
};

byId("replay").onclick = () => playAlone(solo.replay);
byId("start-streams").onclick = () => (ensemble.busy() ? silence() : playAlone(ensemble.start));

byId("copy").onclick = async () => {
  byId("curl-box").hidden = false;
  showRequest();
  const advice = auth.needed ? " Set STRETTO_API_KEY in your shell before you run it." : "";
  try {
    await navigator.clipboard.writeText(byId("curl").value);
    write(byId("curl-note"), `Copied.${advice}`);
  } catch {
    // Over plain HTTP there is no clipboard, except by the old command.
    byId("curl").focus();
    byId("curl").select();
    const copied = document.execCommand("copy");
    const outcome = copied ? "Copied." : "Selected. Press Ctrl+C or ⌘+C to copy it.";
    write(byId("curl-note"), outcome + advice);
  }
};

document.onkeydown = (event) => {
  if (document.querySelector("dialog[open]") || event.isComposing) return;
  if (event.key === "Escape") {
    silence();
  } else if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    byId("request").requestSubmit();
  }
};

offerNewVoices({
  onChange: load,
  onSaved(voice, wasTranscribed) {
    chooseVoice(voice.name);
    if (wasTranscribed || voice.warnings.length) editTranscript(voice);
  },
});
offerCorrections(load);
offerVoiceList({ onChange: load, onPlay: silence });
rememberChoices();
showRequest();
load();
