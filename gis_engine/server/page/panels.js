// The list of objects, and the thumbnails of the suggested frames.

import { objectColour } from "./colours.js";
import { byId, complain, counted, element, iconButton } from "./dom.js";
import { paintShapes, shapesOf } from "./shapes.js";

const REASONS = {
  doubt: "is unsure",
  loss: "vanishes",
  return: "returns",
  jump: "jumps",
  drop: "falters",
  cut: "meets a cut",
  overlap: "is on another",
  pending: "is pending",
};

/** Rebuilds only when `key` changes, so that a click or the focus does not lose its element. */
function fill(container, key, children) {
  const text = JSON.stringify(key);
  if (container.dataset.key === text) return;
  container.dataset.key = text;
  container.replaceChildren(...children());
}

/** The server's objects, and the selected one even if nothing has been drawn for it. */
export function listedObjects({ objects }, selected) {
  const unborn = objects.some(({ id }) => id === selected) ? [] : [{ id: selected, annotated: [] }];
  return [...objects, ...unborn].sort((a, b) => a.id - b.id);
}

export function showObjects(state, selected, actions) {
  const row = ({ id, annotated, class_name: name = "object" }) => {
    const note = element("small", {}, annotated.length ? `on ${counted(annotated.length, "frame")}` : "draw to add it");
    const title = element("span", {}, `${name === "object" ? "Object" : name} ${id}`);
    const buttons = [element("button", { onclick: () => actions.select(id) }, element("i"), title, note)];
    buttons[0].ariaPressed = id === selected;
    if (annotated.length) {
      buttons.push(iconButton("tag", `Name the class of object ${id}`, () => actions.nameClass(id)));
      buttons.push(iconButton("absent", `Object ${id} is not in this frame`, () => actions.absent(id)));
      buttons.push(iconButton("bin", `Remove object ${id}`, () => actions.remove(id)));
    }
    for (const button of buttons) button.className = "quiet";
    const item = element("li", { className: id === selected ? "selected" : "" }, ...buttons);
    item.style.setProperty("--colour", objectColour(id));
    return item;
  };
  const objects = listedObjects(state, selected);
  fill(byId("objects"), [objects, selected], () => objects.map(row));
}

export function showSuggestions(work, frames, scale, current, visit) {
  const card = (frame) => {
    const [canvas, score] = [element("canvas"), work.state.scores[frame]];
    paintThumbnail(canvas, work, frame).catch(complain);
    const caption = element("span", {}, `Frame ${frame}`, element("b", {}, score ? score.toFixed(2) : "not reached"));
    const { object_id: id, reason } = work.state.advice.find((each) => each.frame === frame);
    const why = element("small", {}, `Object ${id} ${REASONS[reason]}`);
    const button = element("button", { value: frame, onclick: () => visit(frame) }, canvas, caption, why);
    button.style.setProperty("--colour", scale.colour(score));
    return button;
  };
  fill(byId("suggestions"), [frames, work.generation], () => frames.map(card));
  for (const button of byId("suggestions").children) button.ariaCurrent = Number(button.value) === current;
  byId("no-suggestions").hidden = frames.length > 0;
}

export function forgetPanels() {
  for (const id of ["objects", "suggestions"]) delete byId(id).dataset.key;
}

async function paintThumbnail(canvas, { footage, state }, frame) {
  const [picture, runs] = await Promise.all([footage.thumbnails.fetch(frame), footage.masks.fetch(frame)]);
  const context = Object.assign(canvas, { width: picture.width, height: picture.height }).getContext("2d");
  context.drawImage(picture, 0, 0);
  const scale = picture.width / state.width;
  context.scale(scale, scale);
  paintShapes(context, shapesOf(runs, state.width), scale / 2);
}
