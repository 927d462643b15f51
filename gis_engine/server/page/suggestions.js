// The frames to check next, each with its object and the reason.

import { byId, element, keepChildren, setText } from "./dom.js";
import { complain } from "./notices.js";
import { paintShapes } from "./shapes.js";

const THUMBNAIL_WIDTH = 160;
const REASONS = {
  doubt: "has a low score",
  loss: "vanishes here",
  return: "comes back here",
  jump: "jumps here",
  drop: "drops in score",
  cut: "meets a cut",
  overlap: "is on another",
};

/** A frame on which the object was annotated needs no look. */
export function adviceOf(work, selection) {
  const isOpen = ({ frame, object_id: id }) =>
    selection.exists(id) && !selection.objectOf(id).annotated.includes(frame);
  return work.round ? [] : work.lanes.advice.filter(isOpen);
}

export function showSuggestions(work, selection, scale, visit) {
  const advice = adviceOf(work, selection);
  const cards = keepChildren(
    byId("suggestions"),
    advice.map(({ frame }) => frame),
    (frame) => card(frame, visit),
  );
  cards.forEach((button, place) => {
    const [{ frame, object_id: id, reason }, [canvas, who, why, figure]] = [advice[place], button.children];
    const lane = work.lanes.byObject.get(id);
    const score = lane.hundredths[frame] / 100;
    setText(who, selection.nameOf(id));
    setText(why, reason === "doubt" && score >= 0.7 ? "is least sure here" : REASONS[reason]);
    setText(figure, score.toFixed(2));
    figure.style.setProperty("--colour", scale.colour(score));
    who.style.setProperty("--colour", selection.colourOf(id));
    button.title = `Frame ${frame}: ${who.textContent} ${why.textContent}`;
    const content = `${id} ${work.generation}`;
    if (canvas.dataset.content === content) return;
    canvas.dataset.content = content;
    paintThumbnail(canvas, work, frame, id, selection.colourOf(id)).catch(complain);
  });
  const waits = work.round || work.outdated;
  const none = waits ? "After the round, the frames most worth a look appear here." : "Nothing to check here.";
  setText(
    byId("no-suggestions"),
    advice.length ? "" : selection.ids.length ? none : "Frames worth a look will appear here.",
  );
}

export function markCurrentSuggestion(frame) {
  for (const button of byId("suggestions").children) button.ariaCurrent = button.key === frame;
}

function card(frame, visit) {
  const parts = ["canvas", "strong", "small", "b"].map((tag) => element(tag));
  return element("button", { onclick: () => visit(frame) }, ...parts, element("span", {}, `Frame ${frame}`));
}

async function paintThumbnail(canvas, { footage, state }, frame, id, colour) {
  const shrink = Math.max(Math.floor(state.width / THUMBNAIL_WIDTH), 1);
  const [picture, mask] = await Promise.all([footage.picture(frame, shrink), footage.mask(frame, shrink)]);
  const context = Object.assign(canvas, { width: picture.width, height: picture.height }).getContext("2d");
  context.drawImage(picture, 0, 0);
  const scale = picture.width / mask.width;
  context.scale(scale, scale);
  paintShapes(context, mask, scale / 2, (each) => each === id && { colour, fill: 0.4, edge: 1 });
}
