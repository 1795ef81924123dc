// The waveform and the timeline. Colours are the style sheet's, so they follow light and dark.

const STEP = 3; // pixels from one bar of a waveform to the next
const EDGE = 2; // pixels before time zero
// Drawing delays the chunks that are being timed, and takes CPU from a server on the same machine.
const FRAME_MILLISECONDS = 40;

/**
 * Runs `draw` on each frame for as long as it returns true, and again if `element` or the colours
 * change. Returns a function that starts it.
 */
export function animate(element, draw) {
  let timer;
  function run() {
    clearTimeout(timer);
    if (draw()) timer = setTimeout(run, FRAME_MILLISECONDS);
  }
  new ResizeObserver(() => setTimeout(run)).observe(element);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", run);
  return run;
}

/** Clears a canvas whose width stands for `span` seconds. */
function sheet(canvas, span) {
  const { clientWidth: width, clientHeight: height } = canvas;
  for (const [side, size] of Object.entries({ width, height })) {
    const pixels = Math.round(size * devicePixelRatio);
    if (canvas[side] !== pixels) canvas[side] = pixels;
  }
  const pen = canvas.getContext("2d");
  pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  pen.clearRect(0, 0, width + 1, height + 1);
  const style = getComputedStyle(canvas);
  const scale = Math.max(1, width - 2 * EDGE) / span;
  const x = (time) => EDGE + Math.round(time * scale);
  let inUse;

  function use(colour) {
    if (colour !== inUse) pen.fillStyle = style.getPropertyValue(`--${colour}`);
    inUse = colour;
  }

  function box(colour, left, top, across, down) {
    use(colour);
    pen.fillRect(left, top, across, down);
  }

  function bar(colour, time, middle, size) {
    const down = Math.max(2, size);
    box(colour, x(time), middle - down / 2, STEP - 1, down);
  }

  return { pen, width, height, barSeconds: STEP / scale, use, x, box, bar };
}

/** Round times, far enough apart to label. */
function ticks(span, width) {
  const least = (span * 56) / Math.max(width, 56);
  const unit = 10 ** Math.floor(Math.log10(least));
  const step = Math.max(1, [1, 2, 5, 10].find((n) => n * unit >= least) * unit);
  return Array.from({ length: Math.ceil(span / step) }, (_, index) => index * step);
}

/** `position` is the playhead's place in the audio, if it is playing. */
export function drawWaveform(canvas, take, position) {
  const seconds = take?.seconds ?? 0;
  const span = take?.ended && seconds ? seconds : Math.max(5, seconds);
  const { height, barSeconds, x, box, bar } = sheet(canvas, span);
  for (let time = 0; time < span; time += barSeconds) {
    if (time >= seconds) bar("rule", time, height / 2, 0);
    else {
      const size = take.level(time, time + barSeconds) * (height - 8);
      bar(time > position ? "buffered" : "accent", time, height / 2, size);
    }
  }
  if (position !== undefined) box("ink", x(position), 0, 1, height);
}

export function drawAxis(canvas, span) {
  const { pen, width, height, use, x } = sheet(canvas, span);
  const { fontSize, fontFamily } = getComputedStyle(canvas);
  pen.font = `${fontSize} ${fontFamily}`;
  use("faint");
  for (const time of ticks(span, width)) {
    if (x(time) < width - 28) pen.fillText(`${time} s`, x(time), height - 4);
  }
}

/** One stream against the clock: arrivals along the top, and below them what its listener hears. */
export function drawTrack(canvas, take, span, now) {
  const { width, height, barSeconds, x, box, bar } = sheet(canvas, span);
  for (const time of ticks(span, width)) box("rule", x(time), 0, 1, height);
  if (!take) return;
  const [top, tall] = [10, height - 13];
  const middle = top + tall / 2;
  const stretch = (colour, from, to, size) =>
    box(colour, x(from), middle - size / 2, Math.max(1, x(to) - x(from)), size);

  stretch("waiting", 0, take.chunks[0]?.plays ?? take.ended ?? now, 6);
  for (const { from, to } of take.stalls) stretch("stall", from, to, 6);
  if (take.length && !take.ended && now > take.runsDry) stretch("stall", take.runsDry, now, 6);

  take.chunks.forEach(({ offset, arrives, plays }, index) => {
    box("ink", x(arrives), 3, 1.5, 5);
    const ends = plays + (take.chunks[index + 1]?.offset ?? take.seconds) - offset;
    for (let time = Math.ceil(plays / barSeconds) * barSeconds; time < ends; time += barSeconds) {
      const place = offset + time - plays;
      const size = take.level(place, place + barSeconds) * tall;
      bar(time > now ? "buffered" : "accent", time, middle, size);
    }
  });
}
