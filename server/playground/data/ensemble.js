// Eight streams at once, on one timeline.

import { byId, duration, write } from "./dom.js";
import { animate, drawAxis, drawTrack } from "./drawing.js";
import { Player } from "./player.js";
import { showProblem } from "./problems.js";
import { streamAll } from "./realtime.js";
import { Take } from "./take.js";

const LINES = [
  "The night train to Lisbon leaves from platform four in ten minutes.",
  "Fold in the flour, then let the dough rest for an hour.",
  "Rain will clear by noon, and a light wind will follow from the west.",
  "Your parcel is two stops away.",
  "She opened the letter, read it twice, and put on her coat.",
  "Turn left at the bridge and keep the river on your right.",
  "Thank you for calling. How can I help?",
  "The violins enter first, and the cellos answer before they have finished.",
];
const VOLUME = 0.3; // of each, so that eight together do not clip

const rows = LINES.map((line) => {
  const row = byId("stream").content.firstElementChild.cloneNode(true);
  row.cells[0].textContent = row.cells[0].title = line;
  return byId("streams").appendChild(row);
});

let streams = []; // {take, player, problem, stopped}
let session; // an AbortController, while the socket is open

export const busy = () => Boolean(session) || streams.some(({ player }) => player.playing);

const refresh = animate(byId("streams"), () => {
  const ends = streams.map(({ take }) => Math.max(take.runsDry, take.ended ?? take.now));
  const span = Math.max(4, ...ends);
  drawAxis(byId("axis"), span);
  rows.forEach((row, index) => {
    const { take, problem, stopped } = streams[index] ?? {};
    const [, track, firstAudio, stalls] = row.cells;
    drawTrack(track.firstChild, take, span, stopped ?? (busy() ? take?.now : Infinity));
    write(firstAudio, duration(take?.firstAudio));
    write(stalls, problem ? "Failed" : take?.length ? String(take.stalls.length) : "–");
    stalls.classList.toggle("bad", Boolean(problem || take?.stalls.length));
  });
  write(byId("start-streams"), busy() ? "Stop streams" : "Start 8 streams");
  return busy();
});

function setVolume() {
  for (const { player } of streams) player.volume = byId("aloud").checked ? VOLUME : 0;
}

const listener = {
  onStart(index) {
    const take = new Take();
    const pan = (2 * index) / (LINES.length - 1) - 1;
    streams[index] = { take, player: new Player(take, pan) };
    setVolume();
  },
  onAudio(index, bytes) {
    streams[index].take.add(bytes);
    streams[index].player.feed();
  },
  onEnd(index, problem) {
    streams[index].take.end();
    streams[index].problem = problem;
    const problems = new Set(streams.map((stream) => stream.problem).filter(Boolean));
    if (problem) showProblem("ensemble-problem", [...problems].join(" "));
  },
};

function summary() {
  const takes = streams.filter(({ problem }) => !problem).map(({ take }) => take);
  if (!takes.length) return "No stream finished.";
  const audio = takes.reduce((sum, take) => sum + take.seconds, 0);
  const spent = Math.max(...takes.map((take) => take.ended));
  const pace = (audio / spent).toFixed(1);
  return (
    `${takes.length} of ${LINES.length} finished: ` +
    `${duration(audio)} of speech in ${duration(spent)}, ${pace}× real time.`
  );
}

/** `pendingSettings` is a promise of the model, the voice and the speed. */
export async function start(pendingSettings) {
  streams = [];
  const { signal } = (session = new AbortController());
  write(byId("ensemble-status"), "Streaming…");
  refresh();
  try {
    const settings = await pendingSettings;
    signal.throwIfAborted();
    await streamAll(LINES, settings, signal, listener);
  } catch (error) {
    if (signal.aborted) return;
    for (const stream of streams) if (!stream.take.ended) stream.problem = error.message;
    showProblem("ensemble-problem", error.message);
  }
  endSession();
}

function endSession() {
  for (const { take } of streams) take.end();
  write(byId("ensemble-status"), session.signal.aborted ? "Stopped." : summary());
  session = undefined;
}

export function stop() {
  if (!busy()) return;
  if (session) {
    session.abort();
    endSession();
  }
  for (const stream of streams) {
    stream.player.stop();
    stream.stopped = stream.take.now;
  }
}

byId("aloud").onchange = setVolume;
