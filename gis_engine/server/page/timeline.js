// The timeline: a row for the whole frame, and a lane for each object. Drag to scrub, and with Shift to choose a range.

import { paintBars, paintDiamonds, paintRuler } from "./bars.js";
import {
  byId,
  clamp,
  element,
  keepChildren,
  listener,
  oncePerRefresh,
  onResize,
  setAttribute,
  setText,
} from "./dom.js";
import { Span } from "./span.js";

// During a drag, the frame in view may be off by this share of the timeline's width.
const SLACK = 0.0125;

export class Timeline {
  #frame = 0;
  #scale = null;
  #advice = [];

  constructor(work, selection, { seek, select }, signal) {
    Object.assign(this, { work, selection, seek, select, span: new Span(work.state.frames) });
    const listen = listener(signal);
    this.repaint = oncePerRefresh(() => signal.aborted || this.#paint());
    listen(byId("timeline"), "pointerdown", (event) => event.target.matches("canvas") && this.#drag(event, signal));
    listen(byId("timeline"), "wheel", (event) => this.#wheel(event));
    listen(byId("overview"), "pointerdown", (event) => this.#slide(event, signal));
    onResize(byId("ruler"), this.repaint, signal);
    byId("lanes").replaceChildren();
  }

  /** The work has changed. */
  show(scale, advice) {
    [this.#scale, this.#advice] = [scale, advice];
    this.#paint();
  }

  /** Only the playhead moves, unless it leaves the frames in sight. */
  showFrame(frame) {
    const { start } = this.span;
    if (frame !== this.#frame) this.span.reveal((this.#frame = frame));
    if (start === this.span.start) this.#placePlayhead();
    else this.#paint();
  }

  zoomBy(factor, around = clamp(this.span.shareOf(this.#frame + 0.5), 0, 1)) {
    this.span.zoomBy(factor, around);
    this.repaint();
  }

  #shareAt({ clientX }, row = byId("ruler")) {
    const { left, width } = row.getBoundingClientRect();
    return (clientX - left) / width;
  }

  #drag(down, signal) {
    const frameAt = (event) => this.span.frameAt(clamp(this.#shareAt(event), 0, 0.9999));
    const [from, lane] = [frameAt(down), down.target.closest("li")];
    const slack = Math.floor(SLACK * this.span.length);
    if (lane) this.select(lane.key);
    follow(down, byId("timeline"), signal, (event) => {
      const frame = frameAt(event);
      if (!down.shiftKey) this.seek(frame, slack);
      else if (frame !== from) this.work.setRange(Math.min(from, frame), Math.max(from, frame) + 1);
    });
  }

  /** The thumb is dragged by the place where it was taken, or by its middle. */
  #slide(down, signal) {
    const frameAt = (event) => this.#shareAt(event, byId("overview")) * this.span.frames;
    const grip = down.target === byId("thumb") ? frameAt(down) - this.span.start : this.span.length / 2;
    follow(down, byId("overview"), signal, (event) => {
      this.span.moveTo(frameAt(event) - grip);
      this.repaint();
    });
  }

  #wheel(event) {
    const [across, along] = [event.deltaY, event.deltaX].map((turn) => turn * (event.deltaMode ? 20 : 1));
    const sideways = event.shiftKey || Math.abs(along) > Math.abs(across);
    const lanes = event.target.closest("#lanes");
    // Over more lanes than fit, the wheel scrolls them.
    if (!sideways && !event.ctrlKey && lanes && lanes.scrollHeight > lanes.clientHeight) return;
    event.preventDefault();
    if (!sideways)
      return this.zoomBy(Math.exp(-across / (event.ctrlKey ? 100 : 250)), clamp(this.#shareAt(event), 0, 1));
    this.span.moveTo(this.span.start + ((along || across) / byId("ruler").clientWidth) * this.span.length);
    this.repaint();
  }

  #paint() {
    if (!this.#scale) return;
    const [{ span, selection }, { state, lanes, range }] = [this, this.work];
    const marks = this.#advice.map(({ frame, object_id: id }) => ({ frame, colour: selection.colourOf(id) }));
    paintRuler(byId("ruler"), span, marks);
    const hundredths = new Uint8Array(state.frames).map((_, frame) => Math.ceil(100 * state.scores[frame]));
    paintBars(byId("scores"), { hundredths, flags: lanes.flags }, span, this.#scale, true);
    const view = [span.start, span.length, byId("ruler").clientWidth, this.#scale.lowest];
    for (const row of keepChildren(byId("lanes"), selection.ids, (id) => this.#row(id))) this.#paintLane(row, view);

    const percent = (share) => `${100 * clamp(share, 0, 1)}%`;
    byId("before-range").style.width = percent(span.shareOf(range.start));
    byId("after-range").style.width = percent(1 - span.shareOf(range.stop));
    Object.assign(byId("thumb").style, {
      left: percent(span.start / span.frames),
      width: percent(span.length / span.frames),
    });
    byId("thumb").hidden = span.length === span.frames;
    this.#placePlayhead();
  }

  #row(id) {
    return element("li", {}, element("span", { onclick: () => this.select(id) }), element("canvas"));
  }

  #paintLane(row, view) {
    const [{ selection }, id, [label, canvas]] = [this, row.key, row.children];
    const [lane, { annotated }] = [this.work.lanes.byObject.get(id), selection.objectOf(id)];
    setText(label, (label.title = selection.nameOf(id)));
    row.style.setProperty("--colour", selection.colourOf(id));
    if (id === selection.id && row.className !== "selected") row.scrollIntoView({ block: "nearest" });
    row.className = id === selection.id ? "selected" : "";
    const content = String([view, lane?.digest, annotated]);
    if (!lane || canvas.content === content) return;
    canvas.content = content;
    paintDiamonds(paintBars(canvas, lane, this.span, this.#scale, false), annotated, this.span);
  }

  #placePlayhead() {
    const share = this.span.shareOf(this.#frame + 0.5);
    Object.assign(byId("playhead"), { hidden: share < 0 || share > 1 }).style.left = `${100 * share}%`;
    setAttribute(byId("scores"), "aria-valuemax", this.span.frames - 1);
    setAttribute(byId("scores"), "aria-valuenow", this.#frame);
  }
}

/** Calls `onMove` for a press, and for each move until it is let go. */
function follow(down, target, signal, onMove) {
  const released = new AbortController();
  const listen = listener(AbortSignal.any([signal, released.signal]));
  target.setPointerCapture(down.pointerId);
  listen(target, "pointermove", onMove);
  listen(target, "lostpointercapture", () => released.abort());
  onMove(down);
}
