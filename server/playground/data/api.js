// The server's HTTP routes. Every failure is an Error whose message is meant for the reader.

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
  const response = await send(path, options);
  if (response.ok) return response;
  if (response.status === 401) {
    auth.needed = true;
    auth.onRefused();
    throw new Error("Enter this server's API key at the top of the page.");
  }
  const body = await response.json().catch(() => null); // a proxy's error page is not JSON
  const message = body?.error?.message ?? `The server answered with status ${response.status}.`;
  throw new Error(message, { cause: response.status });
}

function post(path, body, signal) {
  const headers = { "content-type": "application/json" };
  return call(path, { method: "POST", headers, body: JSON.stringify(body), signal });
}

/** Throws if this page may not speak. The listings cannot tell, as they are open to anyone. */
export async function checkAccess() {
  await post("v1/text/phonemes", { input: "a" }).catch((error) => {
    if (!error.cause || error.cause === 403) throw error;
  });
}

export async function listModels() {
  const { data } = await (await call("v1/models")).json();
  return data.filter((model) => model.task === "speech").map((model) => model.id);
}

export async function listVoices() {
  const { voices } = await (await call("v1/audio/voices")).json();
  return voices.map((voice) => voice.name);
}

/** Returns the `name` as the server spells it, and a recogniser's `warnings` if there is one. */
export async function createVoice(form) {
  const response = await call("v1/audio/voices", { method: "POST", body: form });
  return response.json();
}

/** Gives `onAudio` the speech's PCM bytes as they arrive. */
export async function streamSpeech(request, signal, onAudio) {
  const response = await post("v1/audio/speech", { ...request, response_format: "pcm" }, signal);
  const reader = response.body.getReader();
  for (;;) {
    const { done, value } = await reader.read().catch(() => {
      throw new Error("The stream broke off before the end. The server's log may say why.");
    });
    if (done) return;
    onAudio(value);
  }
}
