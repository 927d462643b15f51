// Shows a frame, and takes strokes on it. They have a canvas of their own, so that drawing does not repaint the masks.

import { byId, freshContext, listener, oncePerRefresh, onResize } from "./dom.js";
import { idAt, paintShapes, shapesOf } from "./shapes.js";
import { hasSize, opposite, paintRimmed, startStroke } from "./strokes.js";
import { tinted } from "./tint.js";
import { Viewport } from "./viewport.js";

const ERASING = "#ffffff";
const LONGEST_SIDE = 4096;
const UNNOTICED_BLUR = 1.25;

export class Stage {
  /** { frame, picture, mask, veil, moving } */
  shown = null;
  /** The one being drawn. Beside its own members it has the `frame` and the `target` that it began on. */
  stroke = null;
  /** Finished strokes stay in sight until their mask arrives. */
  #sent = new Set();
  /** Where the pointer is on the stage, if it is there. */
  #pointer = null;
  #panning = false;

  /** `onBegin` may refuse a stroke, and `onStroke` returns a promise. */
  constructor(size, settings, selection, { onBegin, onStroke, onPick, onZoom }, signal) {
    Object.assign(this, { size, settings, selection, onBegin, onStroke, onPick, onZoom, viewport: new Viewport(size) });
    const [stage, listen] = [byId("stage"), listener(signal)];
    const [paintScene, paintInk] = [() => this.#paintScene(), () => this.#paintInk()];
    this.repaintInk = oncePerRefresh(() => signal.aborted || paintInk());
    this.repaint = oncePerRefresh(() => signal.aborted || [paintScene(), paintInk()]);
    listen(stage, "pointerdown", (event) => this.#begin(event));
    listen(stage, "pointermove", (event) => this.#move(event));
    listen(stage, "pointerup", (event) => event.isPrimary && this.#end());
    listen(stage, "pointercancel", () => this.abandon());
    listen(stage, "pointerleave", () => this.#hover(null));
    listen(stage, "wheel", (event) => this.#wheel(event));
    listen(stage, "contextmenu", (event) => event.preventDefault());
    const resize = () => {
      this.viewport.resize([stage.clientWidth, stage.clientHeight]);
      paintScene();
    };
    onResize(stage, () => [resize(), onZoom()], signal);
    resize();
  }

  /** By how much the picture could be divided, and still have a pixel for each of the screen's; or nearly, if it moves. */
  shrink(moving) {
    const enough = Math.floor((moving ? UNNOTICED_BLUR : 1) / (this.viewport.scale * devicePixelRatio));
    return Math.max(enough, Math.ceil(Math.max(...this.size) / LONGEST_SIDE));
  }

  show(scene) {
    // A frame that arrives late must not slide under a stroke.
    if (this.stroke && this.stroke.frame !== scene.frame) return;
    this.shown = scene;
    this.repaint();
  }

  abandon() {
    [this.stroke, this.#panning] = [null, false];
    this.repaintInk();
  }

  zoomBy(factor, around) {
    const shrink = this.shrink();
    this.viewport.zoomBy(factor, around);
    this.repaint();
    if (shrink !== this.shrink()) this.onZoom();
  }

  #placeOf({ clientX, clientY }) {
    const { left, top } = byId("stage").getBoundingClientRect();
    return [clientX - left, clientY - top];
  }

  #start(tool, place) {
    return startStroke(tool, this.settings.brushSize, this.size, this.viewport.pointAt(place), this.viewport.scale);
  }

  #wheel(event) {
    event.preventDefault();
    const pixels = event.deltaY * (event.deltaMode ? 20 : 1);
    // A pinch on a touchpad comes as small turns with Ctrl.
    this.zoomBy(Math.exp(-pixels / (event.ctrlKey ? 100 : 450)), this.#placeOf(event));
  }

  #begin(event) {
    if (!this.shown || !event.isPrimary) return;
    if (event.ctrlKey || event.metaKey) return this.#pick(this.viewport.pointAt(this.#placeOf(event)));
    byId("stage").setPointerCapture(event.pointerId);
    this.#hover(this.#placeOf(event));
    this.#panning = event.button === 1 || event.shiftKey;
    const tool = event.button || event.altKey ? opposite(this.settings.tool) : this.settings.tool;
    if (this.#panning || !this.onBegin(tool, this.shown.frame)) return;
    this.stroke = Object.assign(this.#start(tool, this.#pointer), {
      frame: this.shown.frame,
      target: this.selection.target,
    });
  }

  #pick(point) {
    const { mask } = this.shown;
    const id = mask && idAt(mask, ...point.map((x) => Math.floor((x * mask.width) / this.size[0])));
    if (id) this.onPick(id);
  }

  #move(event) {
    if (!event.isPrimary) return;
    const place = this.#placeOf(event);
    if (this.#panning) {
      this.viewport.panBy(place.map((x, axis) => x - this.#pointer[axis]));
      this.repaint();
    }
    // A quick hand makes several moves between two refreshes. Only a secure page is told of them.
    const moves = [...(event.getCoalescedEvents?.() ?? []), event];
    for (const move of moves) this.stroke?.extend(this.viewport.pointAt(this.#placeOf(move)));
    this.#hover(place);
  }

  #hover(place) {
    this.#pointer = place;
    this.repaintInk();
  }

  async #end() {
    const { stroke } = this;
    this.abandon();
    if (!stroke || stroke.isEmpty) return;
    this.#sent.add(stroke);
    await this.onStroke(stroke);
    this.#sent.delete(stroke);
    this.repaintInk();
  }

  #contextOf(canvas) {
    const [context, { scale, corner }] = [freshContext(canvas), this.viewport];
    context.transform(scale, 0, 0, scale, ...corner);
    return context;
  }

  #paintScene() {
    const context = this.#contextOf(byId("scene"));
    if (!this.shown) return;
    const [{ scale }, { frame, picture, mask, veil, moving }] = [this.viewport, this.shown];
    const styleOf = (id) => this.selection.styleOf(id, this.settings);
    context.imageSmoothingEnabled = scale < 5;
    if (picture) context.drawImage(picture, 0, 0, ...this.size);
    if (mask && this.settings.masks) {
      if (moving) context.drawImage(tinted(mask, styleOf), 0, 0, ...this.size);
      else paintShapes(context, mask, scale, styleOf);
    }
    context.imageSmoothingEnabled = true;
    if (veil) context.drawImage(veil, 0, 0, ...this.size);
    byId("stage").dataset.frame = frame;
  }

  #paintInk() {
    const strokes = [...this.#sent, this.stroke].filter((stroke) => stroke && stroke.frame === this.shown.frame);
    const hasCursor = this.#pointer && hasSize(this.settings.tool);
    if ((byId("ink").hidden = !strokes.length && !hasCursor)) return;
    const [context, { scale }] = [this.#contextOf(byId("ink")), this.viewport];
    for (const stroke of strokes) {
      const colour = ["eraser", "exclude"].includes(stroke.tool) ? ERASING : this.selection.colourOf(stroke.target.id);
      stroke.paint(context, scale, colour, this.#lockedAreas());
    }
    if (hasCursor) paintRimmed(context, this.#start(this.settings.tool, this.#pointer).shape.outline, scale, "#fff");
  }

  #lockedAreas() {
    const [{ mask, moving }, locked] = [this.shown, this.selection.untouchable];
    return mask && !moving && locked.length
      ? shapesOf(mask)
          .filter(({ id }) => locked.includes(id))
          .map(({ area }) => area)
      : [];
  }
}
