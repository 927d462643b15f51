// The keyboard shortcuts, and the help that lists them.

import { byId, element } from "./dom.js";

// [as shown, meaning, { key: action }]
const KEYS = [
  ["B, E, X", "Draw, erase, box", { b: "draw", e: "erase", x: "box" }],
  ["Right button or Alt", "Erase for one stroke"],
  ["N", "New object", { n: "newObject" }],
  ["1 to 9", "Select an object", Object.fromEntries([..."123456789"].map((digit) => [digit, "selectByKey"]))],
  ["C", "Name the object's class", { c: "nameClass" }],
  ["A", "The object is absent from this frame", { a: "absent" }],
  ["Delete", "Remove the object", { delete: "remove" }],
  ["Ctrl+Z, Ctrl+Shift+Z", "Undo, redo", { "ctrl+z": "undo", "ctrl+y": "redo" }],
  ["Enter, Esc", "Propagate, stop", { enter: "propagate", escape: "stop" }],
  ["S", "Next suggested frame", { s: "suggested" }],
  ["Space", "Play or pause", { " ": "play" }],
  ["←, →", "One frame; ten with Shift", { arrowleft: "previous", arrowright: "next" }],
  ["[, ]", "Previous or next annotated frame", { "[": "previousAnnotated", "]": "nextAnnotated" }],
  ["Home, End", "First or last frame", { home: "first", end: "last" }],
  ["M, R", "Show the masks, or the model's doubt", { m: "masks", r: "doubt" }],
  ["Wheel, +, -, 0", "Zoom, and fit", { "+": "zoomIn", "=": "zoomIn", "-": "zoomOut", 0: "fit" }],
  ["Middle button or Shift", "Drag the picture"],
  ["D", "Download", { d: "openDownloads" }],
  ["?", "This list", { "?": "help" }],
];
const ACTIONS = Object.assign({}, ...KEYS.map(([, , actions]) => actions));
const REPEATING = new Set(["previous", "next", "zoomIn", "zoomOut"]);

export function bindKeys(actions, signal) {
  const rows = KEYS.flatMap(([keys, does]) => [element("dt", {}, element("kbd", {}, keys)), element("dd", {}, does)]);
  byId("keys").replaceChildren(...rows);

  const onKey = (event) => {
    if (event.target.matches("input") || document.querySelector("dialog[open], :popover-open")) return;
    // Someone who has tabbed to a button means to press it.
    if (["Enter", " "].includes(event.key) && event.target.matches("button, a")) return;
    const bound = ACTIONS[(event.ctrlKey || event.metaKey ? "ctrl+" : "") + event.key.toLowerCase()];
    const action = bound === "undo" && event.shiftKey ? "redo" : bound;
    // Alt with an arrow is the browser's history.
    if (!action || (event.altKey && event.key.length > 1)) return;
    event.preventDefault();
    if (!event.repeat || REPEATING.has(action)) actions[action](event);
  };
  addEventListener("keydown", onKey, { signal });
  // A button that was clicked gives the keys back, so that Enter still propagates.
  addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur(), { signal });
}
