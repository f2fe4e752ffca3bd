// Requests to the server that this page came from, and the same as curl commands.
import { parse } from "./json.js";

// The key is kept here and nowhere else.
let key = "";

export function setKey(text) {
  key = text;
}

// `status` is 0 if nothing came back. `path` leads to the value of the body that broke a rule, if one did.
export class Refusal extends Error {
  constructor(status, message, path) {
    super(message);
    this.status = status;
    this.path = path;
  }
}

function refusal(status, text) {
  if (status === 401) return new Refusal(status, key ? "That key is wrong." : "");
  try {
    const { detail, error } = JSON.parse(text);
    if (Array.isArray(detail)) return new Refusal(status, detail[0].msg, detail[0].loc.slice(1));
    const words = status < 429 ? "refused the request" : status === 500 ? "failed" : "cannot answer just now";
    return new Refusal(status, `The server ${words}: ${(detail ?? error).message}`);
  } catch {
    // A proxy's own page, perhaps.
    return new Refusal(status, `The server answered with status ${status}.`);
  }
}

// A GET, or with a body a POST. Throws a Refusal.
export async function call(path, body, signal) {
  const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
  const start = performance.now();
  let response, text;
  try {
    response = await fetch(path, { method: body ? "POST" : "GET", headers, body, signal, cache: "no-store" });
    text = await response.text();
  } catch {
    throw new Refusal(0, "The server cannot be reached. Is it still running?");
  }
  const roundTripMs = performance.now() - start;
  if (!response.ok) throw refusal(response.status, text);
  const serverMs = Number(response.headers.get("Server-Timing")?.match(/\btotal;dur=([\d.]+)/)?.[1]);
  return { reply: parse(text).value, roundTripMs, serverMs };
}

// The shell leaves a quoted here-document alone, whatever its length, and no line of JSON can be its last word.
export function curlCommand(path, body) {
  const url = new URL(path, location.origin + location.pathname).href.replaceAll("'", "%27");
  // A terminal would act on these when they are pasted. In JSON a raw tab can only be white space.
  const pasteable = body
    .replaceAll("\t", " ")
    .replace(/[\x7f-\x9f]/g, (letter) => `\\u00${letter.charCodeAt(0).toString(16)}`);
  const words = [
    `curl '${url}'`,
    "-H 'Content-Type: application/json'",
    ...(key ? ['-H "Authorization: Bearer $RATOON_API_KEY"'] : []),
    "--data-binary @- <<'END'",
  ];
  return `${words.join(" \\\n  ")}\n${pasteable}\nEND\n`;
}
