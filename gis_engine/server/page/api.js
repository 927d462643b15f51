// Requests to the server. A refusal is thrown as an Error with the server's own words, and its `status`.

import { recall, remember } from "./remembered.js";

const UNREACHABLE = "The server does not answer. Finished work is safe on its disk.";

// Undo reaches only the edits that were made under this name.
if (!recall("author")) remember("author", crypto.getRandomValues(new Uint32Array(4)).join("-"));

function identity() {
  const token = recall("token");
  return { "X-Author": recall("author"), ...(token && { Authorization: `Bearer ${token.replace(/[^!-~]/g, "")}` }) };
}

function refusal(status, text) {
  if (status === 401) dispatchEvent(new Event("unauthorized"));
  try {
    return Object.assign(new Error(JSON.parse(text).detail), { status });
  } catch {
    return Object.assign(new Error(`The server failed with status ${status}.`), { status });
  }
}

const unreachable = (signal) => (error) => {
  throw signal?.aborted ? error : new Error(UNREACHABLE);
};

/** `body` is a Blob, or goes as JSON. */
export async function request(method, path, body, signal) {
  const raw = body instanceof Blob;
  const headers = {
    ...identity(),
    ...(body && { "Content-Type": raw ? "application/octet-stream" : "application/json" }),
  };
  const options = { method, headers, body: raw ? body : JSON.stringify(body), signal };
  const response = await fetch(`api${path}`, options).catch(unreachable(signal));
  if (!response.ok) throw refusal(response.status, await response.text());
  return response;
}

export const json = async (...what) => (await request(...what)).json();
export const image = async (path) => createImageBitmap(await (await request("GET", path)).blob());

/** A list gives its name once for each value. */
export function query(values) {
  return new URLSearchParams(
    Object.entries(values).flatMap(([name, value]) => [value].flat().map((one) => [name, one])),
  );
}

export async function* events(path, body, signal) {
  const reader = (await request("POST", path, body, signal)).body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ;) {
    const { value, done } = await reader.read().catch(unreachable(signal));
    if (done) return;
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    for (const line of lines) yield JSON.parse(line);
  }
}

/** Follows a stream of progress, and gives its last event. */
export async function outcome(path, body, signal, onShare) {
  for await (const event of events(path, body, signal)) {
    if (event.event === "progress") onShare(event.share);
    else if (event.error) throw new Error(event.error);
    else return event;
  }
  throw new Error(UNREACHABLE);
}

/** Through XMLHttpRequest, since fetch does not report an upload's progress. */
export function upload(name, content, signal, onShare) {
  return new Promise((resolve, reject) => {
    const sending = new XMLHttpRequest();
    sending.open("POST", `api/videos?${query({ name })}`);
    const headers = { ...identity(), "Content-Type": "application/octet-stream" };
    for (const header of Object.entries(headers)) sending.setRequestHeader(...header);
    sending.upload.onprogress = (event) => onShare(event.loaded < event.total ? event.loaded / event.total : null);
    sending.onerror = () => reject(new Error(`${name} did not reach the server whole, so nothing was added.`));
    sending.onabort = () => reject(signal.reason);
    sending.onload = () => {
      if (sending.status === 201) resolve(JSON.parse(sending.responseText));
      else reject(refusal(sending.status, sending.responseText));
    };
    signal.addEventListener("abort", () => sending.abort());
    sending.send(content);
  });
}
