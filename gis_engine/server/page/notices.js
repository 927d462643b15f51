// Passing messages, and long tasks with their progress.

import { byId, element } from "./dom.js";

const unfinished = new Set();
addEventListener("beforeunload", (event) => unfinished.size && event.preventDefault());

/** Until `promise` settles, the browser asks before it reloads or closes the page. */
export function guardAgainstLeaving(promise) {
  unfinished.add(promise);
  return promise.finally(() => unfinished.delete(promise));
}

/** A new plain message replaces the last, so that a run of undos does not bury the picture. */
export function toast(text, ...buttons) {
  for (const old of byId("toasts").querySelectorAll(".plain")) old.remove();
  return show("plain", buttons.length ? 8000 : 3500, element("span", {}, text), ...buttons);
}

export function complain(error) {
  // A cancel is no failure, and the sign-in form speaks for a missing token.
  if (error.name === "AbortError" || error.status === 401) return;
  if (byId("toasts").lastChild?.textContent === error.message) return;
  show("error", 8000, error.message);
}

function show(className, milliseconds, ...content) {
  const note = element("p", { className }, ...content);
  byId("toasts").append(note);
  setTimeout(() => note.remove(), milliseconds);
  return note;
}

/** Runs `task(signal, onShare)` with a bar and a button that cancels it. Resolves to nothing if it does not end well. */
export async function withProgress(label, task) {
  const [stopping, bar] = [new AbortController(), element("progress", { ariaLabel: label })];
  const cancel = element("button", { onclick: () => stopping.abort() }, "Cancel");
  const row = element("p", {}, element("span", {}, label), bar, cancel);
  byId("tasks").append(row);
  const onShare = (share) => (share === null ? bar.removeAttribute("value") : (bar.value = share));
  try {
    return await guardAgainstLeaving(task(stopping.signal, onShare));
  } catch (error) {
    complain(error);
  } finally {
    row.remove();
  }
}
