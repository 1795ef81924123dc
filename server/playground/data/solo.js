// One stream over HTTP: speak, stop, replay and download.

import { streamSpeech } from "./api.js";
import { byId, duration, write } from "./dom.js";
import { animate, drawWaveform } from "./drawing.js";
import { Player } from "./player.js";
import { showProblem } from "./problems.js";
import { Take } from "./take.js";
import { markWord } from "./words.js";

let take, player; // the last that had audio
let incoming, request; // the last that was asked for
let file;
let outcome = ""; // the status once nothing is arriving or playing

const isArriving = () => Boolean(incoming && !incoming.ended);

const refresh = animate(byId("waveform"), () => {
  const arriving = isArriving();
  const playing = Boolean(player?.playing);
  const heard = Boolean(take?.length);
  const begun = arriving && take === incoming;
  const position = playing || begun ? player.position : undefined;
  drawWaveform(byId("waveform"), take, position);
  markWord(take, position);

  const pace = heard && take.seconds / take.chunks.at(-1).arrives;
  write(byId("first-audio"), duration(take?.firstAudio));
  write(byId("length"), heard ? duration(take.seconds) : "–");
  write(byId("pace"), heard ? `${pace.toFixed(1)}× real time` : "–");
  write(byId("stalls"), heard ? String(take.stalls.length) : "–");
  const progress = begun ? "Playing as it arrives…" : "Waiting for the first audio…";
  write(byId("status"), arriving ? progress : playing ? "Playing…" : outcome);

  const busy = arriving || playing;
  if (!busy && document.activeElement === byId("stop")) byId("speak").focus();
  byId("stop").disabled = !busy;
  byId("replay").disabled = byId("download").disabled = arriving || !heard;
  return busy;
});

/**
 * `pendingFields` is a promise of the request. The last take stays until this one has audio, so a
 * refusal does not cost it.
 */
export async function speak(pendingFields) {
  const next = (incoming = new Take());
  request = new AbortController();
  const { signal } = request;
  refresh();
  try {
    const fields = await pendingFields;
    next.text = fields.input;
    await streamSpeech(fields, signal, {
      onWord: (word) => next.words.push(word),
      onAudio(bytes) {
        if (take !== next) [take, player] = [next, new Player(next)];
        take.add(bytes);
        player.feed();
      },
    });
    outcome = "Done.";
  } catch (error) {
    if (signal.aborted) return;
    outcome = "";
    showProblem("problem", error.message);
  }
  next.end();
}

export function stop() {
  if (!isArriving() && !player?.playing) return;
  request.abort();
  incoming.end();
  player?.stop();
  outcome = "Stopped.";
}

export function replay() {
  player = new Player(take);
  player.feed();
  outcome = "";
  refresh();
}

byId("stop").onclick = stop;

byId("download").onclick = () => {
  URL.revokeObjectURL(file);
  file = URL.createObjectURL(take.wav());
  Object.assign(document.createElement("a"), { href: file, download: "speech.wav" }).click();
};
