// The server's HTTP routes. Every failure is an Error whose message is meant for the reader.

const BROKE_OFF = "The stream broke off before the end.";

/** The key stays in memory, so a reload forgets it. `onRefused` runs on each 401. */
export const auth = { key: "", needed: false, onRefused() {} };

/** Relative to the page, so that it works behind a path prefix. */
export const address = (path) => new URL(path, location.origin + location.pathname);

/** `fetch` with the key. An answer of any status is returned. */
export function send(path, options = {}) {
  const headers = { ...options.headers };
  if (auth.key) {
    // A header holds bytes, and the server compares them with the key's UTF-8.
    headers.authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(auth.key))}`;
  }
  return fetch(address(path), { ...options, headers }).catch(() => {
    throw new Error("The server cannot be reached.");
  });
}

async function call(path, options) {
  const { key } = auth;
  const response = await send(path, options);
  if (response.ok) return response;
  if (response.status === 401) {
    if (key !== auth.key) return call(path, options); // another key was entered meanwhile
    auth.needed = true;
    auth.onRefused();
    throw new Error("Enter this server's API key at the top of the page.", { cause: 401 });
  }
  const body = await response.json().catch(() => null); // a proxy's error page is not JSON
  const message = body?.error?.message ?? `The server answered with status ${response.status}.`;
  throw new Error(message, { cause: response.status });
}

function post(path, body, signal) {
  const headers = { "content-type": "application/json" };
  return call(path, { method: "POST", headers, body: JSON.stringify(body), signal });
}

const json = async (response) => (await response).json();
const voicePath = (name) => `v1/audio/voices/${encodeURIComponent(name)}`;
const voiceIds = new Map(); // by name, since a browser would resolve a name such as ".." in a URL

/** Throws if this page may not speak. The listings cannot tell, as they are open to anyone. */
export const checkAccess = () => readVoice("default");

export async function listModels() {
  const { data } = await json(call("v1/models"));
  return data.filter((model) => model.task === "speech");
}

/** All but the built-in voice. */
export async function listVoices() {
  const { voices } = await json(call("v1/audio/voices"));
  for (const { name, id } of voices) voiceIds.set(name, id);
  return voices.filter((voice) => voice.source !== "built_in");
}

export const createVoice = (body) => json(call("v1/audio/voices", { method: "POST", body }));
export const readVoice = (nameOrId) => json(call(voicePath(voiceIds.get(nameOrId) ?? nameOrId)));
export const correctVoice = (id, fields) => json(post(voicePath(id), fields));
export const deleteVoice = (id) => call(voicePath(id), { method: "DELETE" });
export const readClip = async (id) => (await call(`v1/audio/voice_clips/${id}`)).blob();

export function fromBase64(text) {
  const binary = atob(text);
  return new Uint8Array(binary.length).map((_, index) => binary.charCodeAt(index));
}

/** Gives `onAudio` the speech's PCM bytes as they arrive, and `onWord` each word's time. */
export async function streamSpeech(request, signal, { onAudio, onWord }) {
  const format = { response_format: "pcm", stream_format: "sse", timestamps: "word" };
  const response = await post("v1/audio/speech", { ...request, ...format }, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { value } = await reader.read().catch(() => ({}));
    signal.throwIfAborted();
    if (value === undefined) throw new Error(`${BROKE_OFF} The server's log may say why.`);
    const lines = (unfinished + value).split("\n\n");
    unfinished = lines.pop();
    for (const line of lines) {
      const event = JSON.parse(line.slice("data: ".length));
      if (event.type === "speech.audio.delta") onAudio(fromBase64(event.audio));
      else if (event.type === "speech.audio.word") onWord(event);
      else if (event.type === "speech.audio.done") return;
      else if (event.error) throw new Error(`${BROKE_OFF} ${event.error.message}`);
    }
  }
}
