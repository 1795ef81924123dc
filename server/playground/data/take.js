// One request's audio, with when each part arrived. Times are seconds since it was sent.

export const RATE = 24000; // of `pcm` and of Realtime's audio: 16 bits, mono
export const CUSHION = 0.05; // seconds from a late or first chunk's arrival to its playback
const PEAK_SAMPLES = 120;

export class Take {
  text; // that `words` point into
  chunks = []; // {samples, offset, arrives, plays}; offset is seconds into the audio
  stalls = []; // {from, to}
  words = []; // {start, text_start, text_end}; start is seconds into the audio
  length = 0; // in samples
  runsDry = 0; // when playback will have used up what has arrived
  ended; // when the request finished, failed or was stopped
  #sent = performance.now();
  #peaks = [];
  #loudest = 3000; // so that near silence is not drawn as loud

  get now() {
    return (performance.now() - this.#sent) / 1000;
  }

  get seconds() {
    return this.length / RATE;
  }

  get firstAudio() {
    return this.chunks[0]?.arrives;
  }

  add(bytes) {
    const arrives = this.now;
    const samples = new Int16Array(bytes.buffer);
    if (!samples.length) return;
    const late = arrives >= this.runsDry;
    const plays = late ? arrives + CUSHION : this.runsDry;
    if (late && this.length) this.stalls.push({ from: this.runsDry, to: plays });
    this.chunks.push({ samples, offset: this.seconds, arrives, plays });
    this.runsDry = plays + samples.length / RATE;
    for (const sample of samples) {
      const index = Math.floor(this.length++ / PEAK_SAMPLES);
      this.#peaks[index] = Math.max(this.#peaks[index] ?? 0, Math.abs(sample));
      this.#loudest = Math.max(this.#loudest, this.#peaks[index]);
    }
  }

  end() {
    this.ended ??= this.now;
  }

  /** The peak between two places in the audio, from 0 to 1. */
  level(from, to) {
    const [first, last] = [from, to].map((time) => Math.floor((time * RATE) / PEAK_SAMPLES));
    let peak = 0;
    for (let index = first; index <= last; index++) peak = Math.max(peak, this.#peaks[index] ?? 0);
    return peak / this.#loudest;
  }

  wav() {
    const size = 2 * this.length;
    const parts = [
      ["RIFF", Uint32Array.of(36 + size), "WAVE"],
      ["fmt ", Uint32Array.of(16), Uint16Array.of(1, 1)], // PCM, mono
      [Uint32Array.of(RATE, 2 * RATE), Uint16Array.of(2, 16)],
      ["data", Uint32Array.of(size)],
      this.chunks.map((chunk) => chunk.samples),
    ];
    return new Blob(parts.flat(), { type: "audio/wav" });
  }
}
