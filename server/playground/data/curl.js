// A request as a command for a POSIX shell.

import { address, auth } from "./api.js";

const MAX_ARGUMENT_BYTES = 100_000; // Linux refuses an argument of 128 KiB
// Invisible characters, which a terminal may act on or drop.
const INVISIBLE = /[\u007f-\u009f\u200b-\u200f\u2028-\u202e\u2066-\u2069\ufeff]/g;
const REQUIRE_KEY = ': "${STRETTO_API_KEY:?first run export STRETTO_API_KEY=your-key}"; ';
// A refusal is printed, and leaves an earlier speech.wav as it was.
const SAVE_OR_EXPLAIN =
  "> speech.part && mv speech.part speech.wav || { cat speech.part >&2; rm speech.part; false; }";

const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
const escaped = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;

/** It asks for WAV, which any player opens, and takes the key from the shell's environment. */
export function curlCommand(request) {
  const json = JSON.stringify({ ...request, response_format: "wav" });
  const body = quoted(json.replace(INVISIBLE, escaped));
  const curl = [
    `curl -sS --fail-with-body ${quoted(address("v1/audio/speech").href)}`,
    ...(auth.needed ? ['-H "Authorization: Bearer $STRETTO_API_KEY"'] : []),
    "-H 'Content-Type: application/json'",
  ].join(" ");
  // printf is built into the shell, so its arguments have no limit.
  const fits = new Blob([body]).size < MAX_ARGUMENT_BYTES;
  const command = fits ? `${curl} -d ${body}` : `printf %s ${body} | ${curl} -d @-`;
  return `${auth.needed ? REQUIRE_KEY : ""}${command} ${SAVE_OR_EXPLAIN}`;
}
