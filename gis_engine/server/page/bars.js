// Painting the timeline's rows. The cost goes by the frames in sight, and not by the number of bars.

import { freshContext } from "./dom.js";
import { OUTDATED, PRESENT } from "./lanes.js";
import { pixel } from "./tint.js";

const [TRACK, STRIPE, AWAY] = [pixel(34, 39, 49), pixel(122, 132, 150), pixel(84, 93, 110)];
const STRIPE_PERIOD = 6;
const LABEL_ROOM = 70;

/** Where frames share a column, the worst shows: out of date before all else, then the lowest score. */
function columnOf({ hundredths, flags }, first, end) {
  let [seen, lowest] = [0, 101];
  for (let frame = first; frame < end; frame++) {
    seen |= flags[frame];
    if (flags[frame] & PRESENT && hundredths[frame] && hundredths[frame] < lowest) lowest = hundredths[frame];
  }
  return { outdated: seen & OUTDATED, score: lowest % 101 };
}

/** A lane is { hundredths, flags }. With `graded`, a bar's height follows its score too. */
export function paintBars(canvas, lane, span, scale, graded) {
  const context = freshContext(canvas);
  const { width, height } = canvas;
  if (!width) return context;
  const image = new ImageData(width, height);
  const [pixels, inks] = [new Uint32Array(image.data.buffer).fill(TRACK), []];
  const [perColumn, period] = [span.length / width, Math.round(STRIPE_PERIOD * devicePixelRatio)];
  for (let x = 0; x < width; x++) {
    const [first, next] = [Math.floor(span.start + x * perColumn), Math.floor(span.start + (x + 1) * perColumn)];
    const { outdated, score } = columnOf(lane, first, Math.max(next, first + 1));
    const share = score ? (graded ? 0.35 + 0.65 * scale.share(score / 100) : 1) : 0;
    const top = height - Math.round(height * share);
    if (perColumn < 1 / 6 && next > first) for (let y = 0; y < height; y++) pixels[y * width + x] = 0;
    else if (outdated)
      for (let y = 0; y < height; y++) pixels[y * width + x] = (x + y) % period < period / 3 ? STRIPE : TRACK;
    else if (score)
      for (let y = top; y < height; y++) pixels[y * width + x] = inks[score] ??= pixel(...scale.rgb(score / 100));
    else if (!graded) pixels[(height >> 1) * width + x] = AWAY;
  }
  context.putImageData(image, 0, 0);
  return context;
}

export function paintDiamonds(context, frames, span) {
  const { clientWidth: width, clientHeight: height } = context.canvas;
  const places = new Set(frames.map((frame) => Math.round(span.shareOf(frame + 0.5) * width)));
  const path = new Path2D([...places].map((x) => `M${x} ${height / 2 - 5}l5 5l-5 5l-5 -5z`).join(""));
  Object.assign(context, { strokeStyle: "#0b0d11", lineWidth: 2 }).stroke(path);
  Object.assign(context, { fillStyle: "#fff" }).fill(path);
}

/** Frame numbers, and a triangle for each of the `marks`, which are { frame, colour }. */
export function paintRuler(canvas, span, marks) {
  const [context, width, height] = [freshContext(canvas), canvas.clientWidth, canvas.clientHeight];
  const least = Math.max((span.length * LABEL_ROOM) / (width || 1), 1);
  const step = [1, 2, 5, 10].map((digit) => digit * 10 ** Math.floor(Math.log10(least))).find((each) => each >= least);
  const placeOf = (frame) => span.shareOf(frame + 0.5) * width;
  Object.assign(context, { fillStyle: "#98a2b3", font: "10px Inter, system-ui, sans-serif" });
  for (let frame = Math.ceil(span.start / step) * step; frame < span.start + span.length; frame += step) {
    const [x, room] = [Math.floor(placeOf(frame)), context.measureText(frame).width + 4];
    context.fillRect(x, height - 4, 1, 4);
    const isCovered = marks.some((mark) => Math.abs(placeOf(mark.frame) - x - room / 2) < room / 2 + 6);
    if (x + room < width && !isCovered) context.fillText(frame, x + 3, height - 5);
  }
  for (const { frame, colour } of marks) {
    Object.assign(context, { fillStyle: colour }).fill(new Path2D(`M${placeOf(frame)} ${height - 1}l-6 -9h12z`));
  }
}
