// The server's voices, each with its transcript and its clip.

import { deleteVoice, readClip, readVoice } from "./api.js";
import { chooseVoice, cloners, served } from "./choices.js";
import { byId, some, write } from "./dom.js";
import { clearProblems, showProblem } from "./problems.js";
import { editTranscript } from "./transcript.js";

const PAGE = 6; // rows added at a time, since the server decodes a clip for each
const SOURCES = { upload: "Uploaded", file: "A file on the server", character: "A character" };
const NO_CLONER =
  "No model here clones. To add voices, start the server with one that does, " +
  "such as --model gpt-sovits.";

const audio = new Audio();
let playing; // the button of the clip that is playing
let page = { onChange() {}, onPlay() {} };
let rows = PAGE;

export function stopClip() {
  audio.pause();
  if (playing) write(playing, "Play clip");
  playing = undefined;
}

async function play(voice, button) {
  const again = playing === button;
  page.onPlay();
  if (again) return;
  write((playing = button), "Stop clip");
  try {
    const clip = await readClip(voice.id);
    if (playing !== button) return;
    URL.revokeObjectURL(audio.src);
    audio.src = URL.createObjectURL(clip);
    await audio.play();
  } catch (error) {
    if (playing !== button) return;
    stopClip();
    throw error;
  }
}

async function remove(voice) {
  if (!confirm(`Delete the voice “${voice.name}” and its clip from the server?`)) return;
  await deleteVoice(voice.id).catch((error) => {
    if (error.cause !== 404) throw error;
  });
  await page.onChange();
  write(byId("voices-status"), `Deleted “${voice.name}”.`);
  if (document.activeElement === document.body) byId("voices-title").focus();
}

function use(voice) {
  chooseVoice(voice.name);
  byId("speak").focus();
}

/** Completes a voice's row, if it has one, with what the listing leaves out. */
export function showDetails(voice) {
  const { id, source, ref_text, seconds, models } = voice;
  if (!byId(id)) return;
  const part = (name) => byId(id).querySelector(`.${name}`);
  const who = models.length ? `for ${some(models)}` : "no model here can use it";
  write(part("facts"), `${SOURCES[source]} · ${seconds.toFixed(1)} s · ${who}`);
  write(part("said"), ref_text || "No transcript.");
  part("said").classList.toggle("note", !ref_text);
  part("use").disabled = !models.length;
  part("edit").disabled = false;
  part("edit").onclick = () => editTranscript(voice);
}

function row(voice) {
  const item = byId("voice-row").content.firstElementChild.cloneNode(true);
  const part = (name) => item.querySelector(`.${name}`);
  write(part("name"), voice.name);
  write(part("facts"), SOURCES[voice.source]);
  item.ariaLabel = voice.name;
  item.id = voice.id;
  for (const [name, action] of Object.entries({ play, use, remove })) {
    part(name).onclick = async () => {
      clearProblems();
      try {
        await action(voice, part(name));
      } catch (error) {
        showProblem("voices-problem", error.message);
      }
    };
  }
  part("edit").hidden = part("remove").hidden = voice.source !== "upload";

  readVoice(voice.id).then(showDetails, (error) => {
    write(part("said"), error.message);
    part("said").classList.add("note");
  });
  return item;
}

function matches() {
  const sought = byId("voice-filter").value.trim().toLowerCase();
  return served.voices.filter(({ name }) => name.toLowerCase().includes(sought));
}

function addRows() {
  const [list, voices] = [byId("voice-list"), matches()];
  list.append(...voices.slice(list.children.length, rows).map(row));
  byId("more-voices").hidden = voices.length <= rows;
}

export function showVoices() {
  stopClip();
  const count = served.voices.length;
  byId("voice-filter").hidden = count <= PAGE;
  if (count <= PAGE) byId("voice-filter").value = "";
  byId("voice-list").replaceChildren();
  addRows();
  const models = cloners().map((model) => model.id);
  const note = `${count ? "" : "None yet. "}A voice is a short clip, cloned by ${some(models)}.`;
  write(byId("voices-note"), models.length ? note : NO_CLONER);
  write(byId("voices-status"), count && !matches().length ? "No voice has such a name." : "");
}

/** `onChange` runs after a deletion, and `onPlay` silences the page, this list included. */
export function offerVoiceList(listeners) {
  page = listeners;
  audio.onended = stopClip;
  byId("voice-filter").oninput = () => {
    rows = PAGE;
    showVoices();
  };
  byId("more-voices").onclick = () => {
    rows += PAGE;
    addRows();
    byId("voice-list").children[rows - PAGE].focus();
  };
}
