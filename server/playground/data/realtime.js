// Several responses at once on one WebSocket. A browser opens only six HTTP/1.1 connections to a
// host, so with `fetch` the seventh stream would wait for the browser, not for the server.

import { address, auth, checkAccess, fromBase64 } from "./api.js";

function connect(model) {
  const url = address("v1/realtime");
  url.protocol = url.protocol.replace("http", "ws");
  if (model) url.searchParams.set("model", model);
  // A subprotocol cannot hold signs such as / and =, so the server takes them percent-encoded.
  const key = encodeURIComponent(auth.key).replaceAll("(", "%28").replaceAll(")", "%29");
  return new WebSocket(url, key ? ["realtime", `openai-insecure-api-key.${key}`] : []);
}

function responseCreate(text, index) {
  return {
    type: "response.create",
    event_id: String(index),
    response: {
      conversation: "none",
      metadata: { index: String(index) },
      input: [{ type: "message", role: "user", content: [{ type: "input_text", text }] }],
    },
  };
}

/**
 * Speaks all `texts` at once, and calls `onStart(index)`, `onAudio(index, bytes)` and
 * `onEnd(index, problem)` for each. Rejects if the session as a whole fails or is aborted.
 */
export function streamAll(texts, { model, voice, speed }, signal, { onStart, onAudio, onEnd }) {
  const socket = connect(model);
  const send = (event) => socket.send(JSON.stringify(event));
  const indexes = new Map(); // by response id
  const unfinished = new Set(texts.keys());

  return new Promise((resolve, reject) => {
    function end(index, problem) {
      if (unfinished.delete(index)) onEnd(index, problem); // a failure is reported twice
      if (!unfinished.size) resolve();
    }

    const handlers = {
      "session.created"() {
        const session = { type: "realtime", audio: { output: { voice, speed } } };
        send({ type: "session.update", session });
      },
      "session.updated"() {
        texts.forEach((text, index) => {
          onStart(index);
          send(responseCreate(text, index));
        });
      },
      "response.created"({ response }) {
        indexes.set(response.id, Number(response.metadata.index));
      },
      "response.output_audio.delta"({ response_id, delta }) {
        onAudio(indexes.get(response_id), fromBase64(delta));
      },
      "response.done"({ response: { id, status, status_details } }) {
        const problem = status_details?.error?.message ?? `The response was ${status}.`;
        end(indexes.get(id), status === "completed" ? undefined : problem);
      },
      error({ error }) {
        if (error.event_id) end(Number(error.event_id), error.message);
        else reject(new Error(error.message));
      },
    };

    socket.onmessage = ({ data }) => {
      const event = JSON.parse(data);
      handlers[event.type]?.(event);
    };
    // A browser does not say why a socket was refused, so ask over HTTP.
    socket.onclose = async () => {
      await checkAccess().catch(reject);
      reject(new Error("The WebSocket did not open. A proxy in between may not pass it on."));
    };
    socket.onopen = () => {
      socket.onclose = () => reject(new Error("The connection closed before the streams ended."));
    };
    signal.onabort = () => reject(signal.reason);
  }).finally(() => {
    socket.onclose = null;
    socket.close(); // which cancels whatever is still being made
  });
}
