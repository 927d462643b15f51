// Where the picture lies on the stage: zoom and pan.

import { clamp } from "./dom.js";

const MARGIN = 12;
// At the closest zoom, one of the picture's pixels is at least this wide.
const LARGEST_PIXEL = 40;

export class Viewport {
  #zoom = 1;
  #pan = [0, 0];
  #room = [1, 1];

  /** `size` is the picture's [width, height]. */
  constructor(size) {
    this.size = size;
  }

  resize(room) {
    this.#room = room;
    this.panBy([0, 0]);
  }

  /** Screen pixels to one of the picture's. */
  get scale() {
    return this.#zoom * Math.min(...this.#room.map((side, axis) => Math.max(side - 2 * MARGIN, 1) / this.size[axis]));
  }

  get corner() {
    return this.#room.map((side, axis) => (side - this.size[axis] * this.scale) / 2 + this.#pan[axis]);
  }

  /** From the stage's pixels to the picture's. */
  pointAt(place) {
    return place.map((x, axis) => (x - this.corner[axis]) / this.scale);
  }

  /** The stage's pixel `around` stays where it is. */
  zoomBy(factor, around = this.#room.map((side) => side / 2)) {
    const point = this.pointAt(around);
    this.#zoom = clamp(this.#zoom * factor, 1, Math.max((LARGEST_PIXEL * this.#zoom) / this.scale, 4));
    this.panBy(around.map((x, axis) => x - this.corner[axis] - point[axis] * this.scale));
  }

  panBy(shift) {
    this.#pan = this.#pan.map((offset, axis) => {
      const slack = Math.max((this.size[axis] * this.scale - this.#room[axis]) / 2 + MARGIN, 0);
      return clamp(offset + shift[axis], -slack, slack);
    });
  }
}
