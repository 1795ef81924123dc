// The API reference: each route of openapi.json, with its fields and a form that calls it.

import { auth, send } from "./api.js";
import { byId } from "./dom.js";

const api = await (await send("openapi.json")).json();

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** A description, with what stands between backticks as code. */
const prose = (text = "") =>
  text.split("`").map((part, index) => (index % 2 ? element("code", {}, part) : part));

const resolved = (schema) => api.components.schemas[schema.$ref?.split("/").pop()] ?? schema;

/** The names of the types that a schema allows, or its choices. */
function kinds(schema) {
  if (schema.anyOf) return schema.anyOf.flatMap(kinds);
  if (schema.format === "binary" || schema.contentMediaType) return ["file"];
  const { enum: choices, type } = resolved(schema);
  return choices ?? (type === "null" ? [] : [type]);
}

/** An operation's parameters and its body's properties, in one shape. */
function fieldsOf(operation, body) {
  const properties = Object.entries(body?.properties ?? {}).map(([name, schema]) => {
    return { name, schema, in: "body", required: body.required?.includes(name) };
  });
  return [...(operation.parameters ?? []), ...properties];
}

function row({ name, schema, required, input }) {
  const preset = [undefined, ""].includes(schema.default) ? "" : JSON.stringify(schema.default);
  const notes = [required && "Required.", schema.description, preset && `Default: ${preset}.`];
  const cells = [
    element("code", {}, name),
    kinds(schema).join(", "),
    element("span", {}, ...prose(notes.filter(Boolean).join(" "))),
    input ?? "",
  ];
  return element("tr", {}, ...cells.map((cell) => element("td", {}, cell)));
}

function call(method, path, fields, json) {
  const query = new URLSearchParams();
  const form = new FormData();
  for (const { name, in: place, input } of fields.filter((field) => field.input?.value)) {
    if (place === "path") path = path.replace(`{${name}}`, encodeURIComponent(input.value));
    else if (place === "query") query.append(name, input.value);
    else form.append(name, input.files?.[0] ?? input.value);
  }
  const options = { method };
  if (json) Object.assign(options, { body: json.value, headers: { "content-type": "application/json" } });
  else if (method === "POST") options.body = form;
  return send(`.${path}?${query}`, options);
}

async function shown(response) {
  const type = response.headers.get("content-type") ?? "";
  const status = element("p", {}, `${response.status} ${type}`);
  if (!type.startsWith("audio/")) return [status, element("pre", {}, await response.text())];
  const url = URL.createObjectURL(await response.blob());
  const player = element("audio", { controls: true, src: url });
  return [status, player, element("a", { href: url, download: "speech" }, "Download")];
}

function route(method, path, operation) {
  const [mediaType, content] = Object.entries(operation.requestBody?.content ?? {})[0] ?? [];
  const body = content && resolved(content.schema);
  const example = JSON.stringify(body?.examples?.[0] ?? {}, null, 2);
  const json =
    mediaType === "application/json" &&
    element("textarea", { value: example, rows: 7, ariaLabel: "JSON body", spellcheck: false });
  const fields = fieldsOf(operation, body);
  for (const field of fields.filter((each) => !json || each.in !== "body")) {
    // A transcript can be a file too, but its default shows it to be text.
    const type = kinds(field.schema).includes("file") && field.schema.default !== "" ? "file" : "text";
    field.input = element("input", { type, ariaLabel: field.name, required: field.required });
  }

  const answer = element("output");
  async function onsubmit(event) {
    event.preventDefault();
    auth.key = byId("key").value.trim();
    answer.replaceChildren("Waiting…");
    const parts = await call(method, path, fields, json).then(shown).catch((error) => [error.message]);
    answer.replaceChildren(...parts);
  }
  const table = element("table", {}, ...fields.map(row));
  const button = element("button", { className: "primary" }, "Send");
  const title = element("code", {}, `${method} ${path}`);
  return element(
    "details",
    {},
    element("summary", {}, title, ...prose(operation.description)),
    element("form", { onsubmit }, table, json || "", button, answer),
  );
}

for (const [path, operations] of Object.entries(api.paths)) {
  for (const [method, operation] of Object.entries(operations)) {
    byId("routes").append(route(method.toUpperCase(), path, operation));
  }
}
