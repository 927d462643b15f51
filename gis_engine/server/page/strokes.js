// A gesture with a tool: the pixels that it shows, and the prompts that mark those same pixels.

import { clamp } from "./dom.js";
import { addSpan, trace } from "./shapes.js";

const SMALLEST_BOX = 3;
// A hand that moves less than this many screen pixels meant a click.
const STEADY = 3;
const OPPOSITES = { include: "exclude", exclude: "include", box: "exclude", brush: "eraser", eraser: "brush" };

export const opposite = (tool) => OPPOSITES[tool];
export const hasSize = (tool) => tool === "brush" || tool === "eraser";

/** `point` is in the frame's pixels, each `scale` screen pixels wide. `size` is the frame's. */
export function startStroke(tool, brushSize, size, point, scale) {
  const radius = hasSize(tool) ? Math.min(brushSize / 2, Math.max(...size)) : 0;
  return tool === "box" ? new Box(size, point) : new Line(tool, radius, size, point, scale);
}

class Line {
  /** Runs of neighbouring pixels. One that leaves the picture is cut there, or it would mark what it never crossed. */
  #parts = [[]];
  #rows = new Map();
  #shape = null;
  #last;

  constructor(tool, radius, size, point, scale) {
    Object.assign(this, { tool, radius, size, start: point, steady: radius ? 0 : STEADY / scale });
    this.#visit((this.#last = point.map(Math.floor)));
  }

  extend(point) {
    if (Math.hypot(point[0] - this.start[0], point[1] - this.start[1]) < this.steady) return;
    this.steady = 0;
    const [from, to] = [this.#last, point.map(Math.floor)];
    const steps = Math.max(...to.map((x, axis) => Math.abs(x - from[axis])));
    for (let step = 1; step <= steps; step++)
      this.#visit(from.map((x, axis) => Math.round(x + ((to[axis] - x) * step) / steps)));
    this.#last = to;
  }

  get box() {
    return this.shape.box;
  }

  get shape() {
    return (this.#shape ??= trace(this.#rows));
  }

  get isEmpty() {
    return !this.#rows.size;
  }

  prompts(id) {
    const [{ tool, radius }, negative] = [this, this.tool === "exclude"];
    return this.#parts
      .filter((points) => points.length)
      .map((points) => {
        if (hasSize(tool)) return { type: "brush", id: tool === "eraser" ? 0 : id, points, radius };
        return points.length > 1
          ? { type: "scribble", id, points, negative }
          : { type: "click", id, point: points[0], negative };
      });
  }

  /** `masked` covers what the stroke will not change. */
  paint(context, scale, colour, masked) {
    if (this.isEmpty) return;
    const { area, outline, box } = this.shape;
    // A thin line has a dark rim, so that it shows on any picture.
    const rim = this.radius ? [colour, 1] : ["#000", 2.5];
    Object.assign(context, { strokeStyle: rim[0], lineWidth: rim[1] / scale, lineCap: "square" }).stroke(outline);
    Object.assign(context, { fillStyle: colour, globalAlpha: this.radius ? 0.6 : 1 }).fill(area);
    Object.assign(context, { strokeStyle: colour, lineWidth: 1 / scale, globalAlpha: 1 }).stroke(outline);
    context.globalCompositeOperation = "destination-out";
    for (const each of masked) context.fill(each);
    context.globalCompositeOperation = "source-over";
    if (!this.radius && box[2] - box[0] + box[3] - box[1] === 2) this.#paintSign(context, scale, colour);
  }

  /** A ring round a click, with a plus or a minus beside it. */
  #paintSign(context, scale, colour) {
    const [[left, top], unit, sign] = [this.shape.box, 1 / scale, new Path2D()];
    const [x, y, reach] = [left + 0.5, top + 0.5, 0.75 + 6 * unit];
    sign.arc(x, y, reach, 0, 2 * Math.PI);
    const upright = this.tool === "include" ? `m${-4 * unit} ${-4 * unit}v${8 * unit}` : "";
    sign.addPath(new Path2D(`M${x + reach + 2 * unit} ${y - reach}h${8 * unit}${upright}`));
    paintRimmed(context, sign, scale, colour);
  }

  #visit(pixel) {
    // A brush that hangs over the edge slides along it.
    const place = pixel.map((x, axis) => clamp(x, 0, this.size[axis] - 1));
    if (place.some((x, axis) => Math.abs(x - pixel[axis]) > this.radius)) return void this.#parts.push([]);
    if (String(this.#parts.at(-1).at(-1)) === String(place)) return;
    this.#parts.at(-1).push(place);
    const [[x, y], reach] = [place, Math.floor(this.radius)];
    for (let row = Math.max(y - reach, 0); row <= Math.min(y + reach, this.size[1] - 1); row++) {
      const half = Math.floor(Math.sqrt(this.radius ** 2 - (row - y) ** 2));
      addSpan(this.#rows, row, Math.max(x - half, 0), Math.min(x + half + 1, this.size[0]));
    }
    this.#shape = null;
  }
}

class Box {
  tool = "box";

  constructor(size, point) {
    this.size = size;
    this.from = this.to = this.#inside(point);
  }

  extend(point) {
    this.to = this.#inside(point);
  }

  get box() {
    return [Math.min, Math.max].flatMap((end) => this.from.map((x, axis) => end(x, this.to[axis])));
  }

  get isEmpty() {
    return this.from.some((x, axis) => Math.abs(x - this.to[axis]) < SMALLEST_BOX);
  }

  prompts(id) {
    return [{ type: "box", id, box: this.box }];
  }

  paint(context, scale, colour) {
    const [[left, top, right, bottom], path] = [this.box, new Path2D()];
    path.rect(left, top, right - left, bottom - top);
    paintRimmed(context, path, scale, colour);
  }

  #inside(point) {
    return point.map((x, axis) => clamp(x, 0, this.size[axis]));
  }
}

export function paintRimmed(context, path, scale, colour) {
  for (const [strokeStyle, width] of [
    ["#000a", 3.5],
    [colour, 1.5],
  ]) {
    Object.assign(context, { strokeStyle, lineWidth: width / scale, lineCap: "square" }).stroke(path);
  }
}
