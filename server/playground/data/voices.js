// The dialog that makes a voice from a file or from the microphone.

import { createVoice } from "./api.js";
import { byId, write } from "./dom.js";

const MAX_CLIP_MIB = 10; // the server's limit, checked here to spare the upload
const MAX_RECORDING_SECONDS = 9.5; // GPT-SoVITS takes up to 10

const dialog = byId("voice-dialog");
const form = byId("voice-form");
const preview = byId("clip-preview");
const report = (problem) => write(byId("voice-problem"), problem);
let clip, recorder;

function useClip(blob, note = "") {
  clip = blob;
  URL.revokeObjectURL(preview.src);
  preview.pause();
  if (blob) preview.src = URL.createObjectURL(blob);
  preview.hidden = !blob;
  write(byId("clip-note"), note);
  report("");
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

async function save() {
  if (!clip) throw new Error("Choose a file or record a clip first.");
  if (clip.size > MAX_CLIP_MIB * 2 ** 20) {
    throw new Error(`The clip is too large: the limit is ${MAX_CLIP_MIB} MiB.`);
  }
  const fields = new FormData(form);
  fields.set("audio_sample", clip, "clip");
  return createVoice(fields);
}

/** `onSaved` gets each new voice's name. */
export function offerVoices(onSaved) {
  for (const { text, value } of byId("language").options) {
    byId("transcript-language").add(new Option(text, value));
  }
  byId("add-voice").onclick = () => dialog.showModal();
  byId("close-voice").onclick = () => dialog.close();
  byId("clip-file").onchange = ({ target }) => useClip(target.files[0]);
  byId("record").onclick = record;
  dialog.onclose = () => {
    recorder?.stop();
    preview.pause();
  };
  form.onsubmit = async (event) => {
    event.preventDefault();
    report("");
    byId("save-voice").disabled = true;
    try {
      const { name, warnings = [] } = await save();
      await onSaved(name);
      if (warnings.length) write(byId("page-problem"), warnings.join(" "));
      form.reset();
      useClip(undefined);
      dialog.close();
    } catch (error) {
      report(error.message);
    }
    byId("save-voice").disabled = false;
  };
}
