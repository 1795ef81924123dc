// Several responses at once on one WebSocket. A browser opens only six HTTP/1.1 connections to a
// host, so with `fetch` the seventh stream would wait for the browser, not for the server.

import { address, auth } from "./api.js";

function connect(model) {
  const url = address("v1/realtime");
  url.protocol = url.protocol.replace("http", "ws");
  if (model) url.searchParams.set("model", model);
  const protocols = auth.key ? ["realtime", `openai-insecure-api-key.${auth.key}`] : [];
  try {
    return new WebSocket(url, protocols);
  } catch {
    throw new Error(
      "A browser cannot send this API key over a WebSocket. " +
        "Give the server a key of letters, digits, - and _.",
    );
  }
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
 * `onEnd(index, problem)` for each. Rejects if the session as a whole fails.
 */
export function streamAll(texts, { model, voice, speed }, signal, { onStart, onAudio, onEnd }) {
  const socket = connect(model);
  const send = (event) => socket.send(JSON.stringify(event));
  const indexes = new Map(); // by response id
  let unfinished = texts.length;

  return new Promise((resolve, reject) => {
    function end(index, problem) {
      onEnd(index, problem);
      if (--unfinished === 0) resolve();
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
        onAudio(indexes.get(response_id), Uint8Array.from(atob(delta), (c) => c.charCodeAt(0)));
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
    socket.onclose = () => {
      const problem = indexes.size
        ? "The connection closed before the streams ended."
        : "The WebSocket did not open. Is the server up, and does any proxy pass WebSockets on?";
      reject(new Error(problem));
    };
    signal.onabort = resolve;
  }).finally(() => socket.close()); // which cancels whatever is still being made
}
