// The stretch of frames that the timeline shows.

import { clamp } from "./dom.js";

const FEWEST_FRAMES = 10;

export class Span {
  start = 0;

  constructor(frames) {
    this.frames = this.length = frames;
  }

  /** A share is a place along the timeline, from 0 to 1. */
  shareOf(frame) {
    return (frame - this.start) / this.length;
  }

  frameAt(share) {
    return clamp(Math.floor(this.start + share * this.length), 0, this.frames - 1);
  }

  /** What lies at the share `around` stays there. */
  zoomBy(factor, around) {
    const anchor = this.start + around * this.length;
    this.length = clamp(this.length / factor, Math.min(FEWEST_FRAMES, this.frames), this.frames);
    this.moveTo(anchor - around * this.length);
  }

  moveTo(start) {
    this.start = clamp(start, 0, this.frames - this.length);
  }

  reveal(frame) {
    if (frame + 1 <= this.start || frame >= this.start + this.length) this.moveTo(frame - this.length / 2);
  }
}
