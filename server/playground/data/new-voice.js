// The dialog that makes a voice from a file or from the microphone.

import { createVoice, deleteVoice } from "./api.js";
import { cloners } from "./choices.js";
import { byId, write } from "./dom.js";
import { clearProblems, showProblem } from "./problems.js";

const MAX_CLIP_MIB = 10; // the server's limit, checked here to spare the upload
const MAX_RECORDING_SECONDS = 9.5; // GPT-SoVITS takes up to 10

const dialog = byId("voice-dialog");
const form = byId("voice-form");
const preview = byId("clip-preview");
const report = (problem) => showProblem("voice-problem", problem);
let clip, recorder;
let saving; // the upload that the open dialog is waiting for
let uploads = Promise.resolve(); // in turn, so that a cancelled one has freed its name

function useClip(blob, note = "") {
  clip = blob;
  URL.revokeObjectURL(preview.src);
  preview.pause();
  if (blob) preview.src = URL.createObjectURL(blob);
  preview.hidden = !blob;
  write(byId("clip-note"), note);
  clearProblems();
}

async function microphone() {
  if (!navigator.mediaDevices) {
    throw new Error("Browsers record only on HTTPS or localhost. Choose a file instead.");
  }
  // The filters for calls change how a voice sounds.
  const audio = { echoCancellation: false, noiseSuppression: false };
  return navigator.mediaDevices.getUserMedia({ audio }).catch((error) => {
    throw new Error(`The microphone cannot be used (${error.message}). Choose a file instead.`);
  });
}

/** Records until the button is pressed again, the time is up or the dialog closes. */
async function record() {
  byId("record").onclick = () => recorder?.stop();
  let stream, timer;
  try {
    stream = await microphone();
    if (!dialog.open) return;
    recorder = new MediaRecorder(stream);
    const recorded = new Promise((resolve) => (recorder.ondataavailable = resolve));
    recorder.start();
    timer = setTimeout(() => recorder.stop(), MAX_RECORDING_SECONDS * 1000);
    showRecording(true);
    write(byId("clip-note"), `Recording, for up to ${MAX_RECORDING_SECONDS} seconds…`);
    const { data } = await recorded;
    byId("clip-file").value = "";
    useClip(data, "Recorded.");
  } catch (error) {
    report(error.message);
  } finally {
    clearTimeout(timer);
    stream?.getTracks().forEach((track) => track.stop());
    showRecording(false);
    byId("record").onclick = record;
  }
}

function showRecording(on) {
  write(byId("record"), on ? "Stop recording" : "Record");
  byId("record").classList.toggle("recording", on);
  byId("save-voice").disabled = byId("clip-file").disabled = on;
}

/** A browser refuses to read a file that has changed since it was chosen. */
async function clipBytes() {
  if (!clip) throw new Error("Choose a file or record a clip first.");
  if (clip.size > MAX_CLIP_MIB * 2 ** 20) {
    throw new Error(`The clip is over ${MAX_CLIP_MIB} MiB. Use one of ${clipRange()}.`);
  }
  return clip.arrayBuffer().catch(() => {
    byId("clip-file").value = "";
    useClip(undefined);
    throw new Error("The file has changed or moved since you chose it. Choose it again.");
  });
}

function clipRange() {
  const limits = cloners().flatMap((model) => model.clip_seconds);
  return `${Math.min(...limits)} to ${Math.max(...limits)} seconds`;
}

function showSaving(fields) {
  saving = fields;
  byId("voice-fields").disabled = byId("save-voice").disabled = Boolean(fields);
  write(byId("voice-status"), fields ? "Saving…" : "");
}

/**
 * A cancelled upload runs to its end and is then deleted. Breaking it off would leave no way to
 * know whether it had been stored.
 */
async function upload(fields, { onChange, onSaved }) {
  const isWanted = () => saving === fields;
  let voice;
  try {
    if (isWanted()) fields.set("audio_sample", new Blob([await clipBytes()]), "clip");
    if (!isWanted()) return;
    voice = await createVoice(fields);
  } catch (error) {
    if (!isWanted()) return;
    showSaving(undefined);
    byId("save-voice").focus();
    return report(error.message);
  }
  if (isWanted()) await onChange();
  if (!isWanted()) {
    await deleteVoice(voice.id).catch((error) => {
      showProblem("voices-problem", `“${voice.name}” was stored all the same. ${error.message}`);
    });
    return onChange();
  }
  close();
  form.reset();
  useClip(undefined);
  onSaved(voice, Boolean(voice.heard) && !fields.get("ref_text").trim());
}

function open() {
  clearProblems();
  const clones = cloners().length > 0;
  byId("voice-fields").hidden = byId("save-voice").hidden = !clones;
  const advice = `Use ${clipRange()} of one speaker who has agreed to it. The server keeps the clip.`;
  write(byId("voice-advice"), clones ? advice : byId("voices-note").textContent);
  dialog.showModal();
  byId(clones ? "voice-name" : "close-voice").focus();
}

function close() {
  showSaving(undefined);
  recorder?.stop();
  preview.pause();
  write(byId("voice-problem"), "");
  dialog.close();
}

/** `onChange` runs when the server's voices have changed, and then `onSaved` gets a new one. */
export function offerNewVoices(listeners) {
  for (const { text, value } of byId("language").options) {
    byId("transcript-language").add(new Option(text, value));
  }
  byId("add-voice").onclick = open;
  byId("close-voice").onclick = dialog.oncancel = close;
  byId("clip-file").onchange = ({ target }) => useClip(target.files[0]);
  byId("record").onclick = record;
  form.onsubmit = (event) => {
    event.preventDefault();
    clearProblems();
    const fields = new FormData(form);
    showSaving(fields);
    uploads = uploads.then(() => upload(fields, listeners));
  };
}
