// The dialog in which a stored voice's transcript is checked and corrected.

import { correctVoice } from "./api.js";
import { byId, write } from "./dom.js";
import { clearProblems, showProblem } from "./problems.js";

const dialog = byId("edit-dialog");
const form = byId("edit-form");
let shown;
let saving; // the correction that the open dialog is waiting for

function showSaving(fields) {
  saving = fields;
  write(byId("edit-status"), fields ? "Saving…" : "");
}

/** A voice that has just been uploaded may have `heard` and `warnings`. */
export function editTranscript(voice) {
  const { name, ref_text, ref_language, heard, warnings = [] } = (shown = voice);
  const differs = Boolean(heard) && heard !== ref_text;
  write(byId("edit-title"), `Transcript of “${name}”`);
  const source = heard && !differs ? "This is what was heard in its clip. " : "";
  const note = `The voice is saved. ${source}Correct any word that is wrong.`;
  write(byId("edit-note"), voice.warnings ? note : "");
  write(byId("edit-warning"), warnings.join(" "));
  byId("use-heard").hidden = !differs;
  byId("edit-text").value = ref_text;

  const options = [...byId("transcript-language").options].map((each) => each.cloneNode(true));
  const isListed = options.some(({ value }) => value === ref_language);
  byId("edit-language").replaceChildren(...options, ...(isListed ? [] : [new Option(ref_language)]));
  byId("edit-language").value = ref_language;
  clearProblems();
  showSaving(undefined);
  dialog.showModal();
}

/** `onSaved` gets the voice after each correction. */
export function offerCorrections(onSaved) {
  byId("use-heard").onclick = () => (byId("edit-text").value = shown.heard);
  byId("close-edit").onclick = () => dialog.close();
  dialog.onclose = () => write(byId("edit-problem"), "");
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (saving) return;
    clearProblems();
    const fields = Object.fromEntries(new FormData(form));
    const isOpen = () => dialog.open && saving === fields;
    showSaving(fields);
    try {
      onSaved(await correctVoice(shown.id, fields));
      if (isOpen()) dialog.close();
    } catch (error) {
      showProblem(isOpen() ? "edit-problem" : "voices-problem", error.message);
    }
    if (saving === fields) showSaving(undefined);
  };
}
