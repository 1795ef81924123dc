// Fills the form from the server, and connects it to the parts of the page.

import { auth, checkAccess } from "./api.js";
import {
  chooseVoice,
  loadChoices,
  match,
  matchedRequest,
  rememberChoices,
  request,
} from "./choices.js";
import { curlCommand } from "./curl.js";
import { byId, write } from "./dom.js";
import * as ensemble from "./ensemble.js";
import { offerNewVoices } from "./new-voice.js";
import { wakeAudio } from "./player.js";
import { clearProblems, showProblem } from "./problems.js";
import * as solo from "./solo.js";
import { editTranscript, offerCorrections } from "./transcript.js";
import { offerVoiceList, showDetails, showVoices, stopClip } from "./voice-list.js";

let loading = Promise.resolve();

function showRequest() {
  write(byId("speed-shown"), `${request().speed.toFixed(2)}×`);
  if (!byId("curl-box").hidden) byId("curl").value = curlCommand(request());
  write(byId("curl-note"), "");
}

/** Loads run in turn, so that an older listing never replaces a newer one. */
const load = () => (loading = loading.then(loadNow));

async function loadNow() {
  const [access, lists] = await Promise.allSettled([checkAccess(), loadChoices().then(showVoices)]);
  const error = access.reason ?? lists.reason; // without the key, the lists may be refused too
  if (error && error.cause !== 401) showProblem("page-problem", error.message);
  if (error) return;
  byId("add-voice").disabled = false;
  if (byId("key-form").contains(document.activeElement)) byId("text").focus();
  byId("key-form").hidden = true;
  byId("key").value = "";
}

function silence() {
  solo.stop();
  ensemble.stop();
  stopClip();
}

function playAlone(play) {
  clearProblems();
  wakeAudio();
  silence();
  play(matchedRequest());
}

auth.onRefused = () => {
  byId("key-form").hidden = false;
  byId("key").focus();
  const note = auth.key ? "The server refused that key." : "This server needs its API key.";
  write(byId("key-note"), `${note} The page forgets it when you reload or close it.`);
};

byId("key-form").onsubmit = (event) => {
  event.preventDefault();
  auth.key = byId("key").value.trim();
  clearProblems();
  load();
};

byId("request").oninput = showRequest;
for (const id of ["text", "model", "voice", "language"]) byId(id).oninput = clearProblems;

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

// A double click's second half would stop what its first began, or land behind a closed dialog.
document.addEventListener(
  "click",
  (event) => {
    if (event.detail < 2 || !event.target.closest("button")) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);

offerNewVoices({
  onChange: load,
  onSaved(voice, wasTranscribed) {
    chooseVoice(voice.name);
    if (wasTranscribed || voice.warnings.length) editTranscript(voice);
  },
});
offerCorrections((voice) => {
  showDetails(voice);
  match();
});
offerVoiceList({ onChange: load, onPlay: silence });
rememberChoices();
showRequest();
load();
