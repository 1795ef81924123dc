// One stream over HTTP: speak, stop, replay and download.

import { streamSpeech } from "./api.js";
import { byId, duration, write } from "./dom.js";
import { animate, drawWaveform } from "./drawing.js";
import { Player, wakeAudio } from "./player.js";
import { Take } from "./take.js";

let take, player, request, file;
let outcome = ""; // the status once nothing is arriving or playing

const refresh = animate(byId("waveform"), () => {
  const arriving = Boolean(take && !take.ended);
  const playing = Boolean(player?.playing);
  const heard = Boolean(take?.length);
  const position = playing || (arriving && heard) ? player.position : undefined;
  drawWaveform(byId("waveform"), take, position);

  const pace = heard && take.seconds / take.chunks.at(-1).arrives;
  write(byId("first-audio"), duration(take?.firstAudio));
  write(byId("length"), heard ? duration(take.seconds) : "–");
  write(byId("pace"), heard ? `${pace.toFixed(1)}× real time` : "–");
  write(byId("stalls"), heard ? String(take.stalls.length) : "–");
  const progress = heard ? "Playing as it arrives…" : "Waiting for the first audio…";
  write(byId("status"), arriving ? progress : playing ? "Playing…" : outcome);

  const busy = arriving || playing;
  if (!busy && document.activeElement === byId("stop")) byId("speak").focus();
  byId("stop").disabled = !busy;
  byId("replay").disabled = byId("download").disabled = arriving || !heard;
  return busy;
});

export async function speak(fields) {
  stop();
  wakeAudio();
  take = new Take();
  request = new AbortController();
  const { signal } = request;
  player = new Player(take);
  write(byId("problem"), "");
  refresh();
  try {
    await streamSpeech(fields, signal, (bytes) => {
      take.add(bytes);
      player.feed();
    });
    outcome = "Done.";
  } catch (error) {
    if (signal.aborted) return; // `take` may be the next one by now
    outcome = "";
    write(byId("problem"), error.message);
  }
  take.end();
}

export function stop() {
  if (!take || (take.ended && !player.playing)) return;
  request.abort();
  take.end();
  player.stop();
  outcome = "Stopped.";
}

byId("stop").onclick = stop;

byId("replay").onclick = () => {
  player.stop();
  wakeAudio();
  player = new Player(take);
  player.feed();
  outcome = "";
  refresh();
};

byId("download").onclick = () => {
  URL.revokeObjectURL(file);
  file = URL.createObjectURL(take.wav());
  Object.assign(document.createElement("a"), { href: file, download: "speech.wav" }).click();
};
