// The keyboard shortcuts, and the help that lists them.

import { byId, element, listener } from "./dom.js";

// [as shown, meaning, { key: action }]
const KEYS = [
  ["Q, W, X", "Include, exclude, box", { q: "include", w: "exclude", x: "box" }],
  ["B, E", "Brush, eraser", { b: "brush", e: "eraser" }],
  ["[, ]", "Smaller or larger brush", { "[": "smaller", "]": "larger" }],
  ["Right button, Alt", "The opposite tool, for one stroke"],
  ["N", "New object", { n: "newObject" }],
  ["1 to 9", "Select that object", Object.fromEntries([..."123456789"].map((digit) => [digit, "selectByKey"]))],
  ["Ctrl+click", "Select the object under the pointer"],
  ["↑, ↓", "Previous or next object", { arrowup: "previousObject", arrowdown: "nextObject" }],
  ["C", "Name the object's class", { c: "nameClass" }],
  ["H, L", "Hide or lock the object", { h: "hide", l: "lock" }],
  ["A", "It is absent from this frame", { a: "absent" }],
  ["Delete", "Remove the object", { delete: "remove" }],
  ["Ctrl+Z, Ctrl+Y", "Undo or redo your own edit", { "ctrl+z": "undo", "ctrl+y": "redo" }],
  ["Enter, Esc", "Propagate, stop", { enter: "propagate", escape: "stop" }],
  ["S", "Next suggested frame", { s: "suggested" }],
  ["Space", "Play or pause", { " ": "play" }],
  ["←, →", "One frame; ten with Shift", { arrowleft: "previous", arrowright: "next" }],
  ["Comma, full stop", "Previous or next annotated frame", { ",": "previousAnnotated", ".": "nextAnnotated" }],
  ["Home, End", "First or last frame of the range", { home: "first", end: "last" }],
  ["I, O, U", "Start, end or clear the range", { i: "rangeStart", o: "rangeEnd", u: "clearRange" }],
  ["Shift+drag", "A range, or move the picture"],
  ["Wheel", "Zoom the picture or the timeline"],
  ["+, -, 0", "Zoom the picture, and fit it", { "+": "zoomIn", "=": "zoomIn", "-": "zoomOut", 0: "fit" }],
  ["M, F, R", "Masks, fill, the model's doubt", { m: "masks", f: "fill", r: "doubt" }],
  ["T", "A taller timeline", { t: "taller" }],
  ["D", "Download", { d: "download" }],
  ["?", "This list", { "?": "help" }],
];
const ACTIONS = Object.assign({}, ...KEYS.map(([, , actions]) => actions));
const REPEATING = new Set([
  "previous",
  "next",
  "zoomIn",
  "zoomOut",
  "smaller",
  "larger",
  "previousObject",
  "nextObject",
]);

/** What the focused control takes for itself. Someone who has tabbed to a button means to press it. */
function isForControl({ key, target }) {
  if (target.matches("[type=range]")) return /^(Arrow|Home|End)/.test(key);
  return target.matches("input") || (["Enter", " "].includes(key) && target.matches("button, a"));
}

export function bindKeys(actions, signal) {
  const listen = listener(signal);
  const rows = KEYS.map(([keys, does]) =>
    element("div", {}, element("dt", {}, element("kbd", {}, keys)), element("dd", {}, does)),
  );
  byId("keys").replaceChildren(...rows);

  listen(window, "keydown", (event) => {
    if (isForControl(event) || document.querySelector("dialog[open]")) return;
    // Many keyboards make brackets with AltGr, which Windows reports as Ctrl and Alt.
    const withCtrl = (event.ctrlKey && !event.altKey) || event.metaKey;
    const bound = ACTIONS[(withCtrl ? "ctrl+" : "") + event.key.toLowerCase()];
    const action = bound === "undo" && event.shiftKey ? "redo" : bound;
    // Alt with an arrow is the browser's history.
    if (!action || (event.altKey && event.key.length > 1)) return;
    event.preventDefault();
    if (!event.repeat || REPEATING.has(action)) actions[action](event);
  });
  // A control that was clicked gives the keys back, so that Enter still propagates. That is before a dialog notes the focus.
  addEventListener("click", ({ detail, target }) => detail && target.closest("main button, [type=range]")?.blur(), {
    signal,
    capture: true,
  });
}
