// Shows the library, the video that the address names, or the form that asks for the token.

import { json } from "./api.js";
import { openEditor } from "./editor.js";
import { showLibrary } from "./library.js";
import { complain, toast } from "./notices.js";
import { acceptToken, askForToken, takeTokenFromLink } from "./signin.js";
import { acceptUploads } from "./uploads.js";

let leaving = new AbortController();

/** Ends whatever the last view was doing, and gives the signal that will end the next. */
function leave() {
  leaving.abort();
  for (const dialog of document.querySelectorAll("dialog[open]")) dialog.close();
  return (leaving = new AbortController()).signal;
}

function show(view, title) {
  for (const main of document.querySelectorAll("main")) main.hidden = main.id !== view;
  document.title = title ? `${title} · gis-engine` : "gis-engine";
}

async function route() {
  const signal = leave();
  takeTokenFromLink();
  const address = new URLSearchParams(location.hash.slice(1));
  let opening;
  const slow = setTimeout(() => (opening = toast("Opening…")), 700);
  const path = address.has("video") && `/videos/${encodeURIComponent(address.get("video"))}`;
  const state = path && (await json("GET", path).catch(complain));
  clearTimeout(slow);
  opening?.remove();
  if (signal.aborted) return;
  show(state ? "editor" : "library", state?.name);
  if (state) return openEditor(state, Number(address.get("frame")), signal);
  // Cleared, so that choosing the same video tries again.
  history.replaceState(null, "", "#");
  showLibrary(signal);
}

addEventListener("unauthorized", () => {
  leave();
  show("sign-in");
  askForToken();
});
addEventListener("hashchange", route);
for (const button of document.querySelectorAll("[data-close]")) button.onclick = () => button.closest("dialog").close();
acceptToken(route);
acceptUploads();
route();
