// Plays a take as it grows. Each chunk starts on the sample after the last one's end.

import { CUSHION, RATE } from "./take.js";

const AHEAD = 20; // seconds handed to the browser at a time, so a long take is not held twice
let context;

/** Call this in a click: browsers start audio only then. */
export function wakeAudio() {
  // At the audio's own rate, because chunks that are resampled one by one click at the joins.
  context ??= new AudioContext({ sampleRate: RATE });
  context.resume();
}

export class Player {
  #take;
  #gain = new GainNode(context);
  #sources = new Set();
  #fed = 0; // chunks
  #fedSamples = 0;
  #nextFrame = 0; // on the context's clock
  #stopped = false;

  constructor(take, pan) {
    this.#take = take;
    const output = pan ? this.#gain.connect(new StereoPannerNode(context, { pan })) : this.#gain;
    output.connect(context.destination);
  }

  get playing() {
    return this.#sources.size > 0;
  }

  /** Seconds into the audio. */
  get position() {
    const unplayed = Math.max(0, this.#nextFrame / RATE - context.currentTime);
    return Math.max(0, this.#fedSamples / RATE - unplayed);
  }

  set volume(value) {
    this.#gain.gain.value = value;
  }

  /** Schedules the chunks that have arrived since the last call. */
  feed() {
    const { chunks } = this.#take;
    while (!this.#stopped && this.#fed < chunks.length) {
      const lead = this.#nextFrame / RATE - context.currentTime;
      if (lead > AHEAD) return;
      if (lead <= 0) this.#nextFrame = Math.ceil((context.currentTime + CUSHION) * RATE);
      this.#schedule(chunks[this.#fed++].samples);
    }
  }

  stop() {
    this.#stopped = true;
    for (const source of this.#sources) source.stop();
    this.#sources.clear();
  }

  #schedule(samples) {
    const buffer = new AudioBuffer({ length: samples.length, sampleRate: RATE });
    buffer.copyToChannel(new Float32Array(samples).map((sample) => sample / 32768), 0);
    const source = new AudioBufferSourceNode(context, { buffer });
    source.connect(this.#gain);
    source.onended = () => {
      this.#sources.delete(source);
      this.feed();
    };
    source.start(this.#nextFrame / RATE);
    this.#sources.add(source);
    this.#nextFrame += samples.length;
    this.#fedSamples += samples.length;
  }
}
