// A video's pictures and masks, fetched when needed and kept for a while.

import { image, json } from "./api.js";

const LONGEST_SIDE = 3840;
const PICTURE_PIXELS_KEPT = 60e6;
const MASKS_KEPT = 1000;
// Even a well-tracked background is seldom trusted far above this, so the veil starts below it.
const DOUBTED_BELOW = 0.35 * 255;

/** Promises, up to a total cost. The least recently used go first, and a failure is not kept. */
class Recent {
  #entries = new Map();

  constructor(room) {
    this.room = room;
  }

  has(key) {
    return this.#entries.has(key);
  }

  fetch(key, load, cost) {
    const promise = this.#entries.get(key)?.promise ?? load();
    if (!this.has(key)) promise.catch(() => this.#entries.get(key)?.promise === promise && this.#drop(key));
    this.keep(key, promise, cost);
    return promise;
  }

  keep(key, promise, cost = 1) {
    this.#drop(key);
    this.#entries.set(key, { promise, cost });
    this.room -= cost;
    while (this.room < 0) this.#drop(this.#entries.keys().next().value);
  }

  #drop(key) {
    this.room += this.#entries.get(key)?.cost ?? 0;
    this.#entries.delete(key);
  }
}

/** `shrink` divides a frame's sides. Smaller pictures and masks come sooner, and are quicker to show. */
export class Footage {
  #pictures = new Recent(PICTURE_PIXELS_KEPT);
  #masks = new Recent(MASKS_KEPT);

  constructor(path, { width, height }) {
    Object.assign(this, { width, height, path: (frame) => `${path}/frames/${frame}` });
  }

  picture(frame, shrink) {
    shrink = Math.max(shrink, Math.ceil(Math.max(this.width, this.height) / LONGEST_SIDE));
    const load = () => image(`${this.path(frame)}?shrink=${shrink}`);
    return this.#pictures.fetch(`${frame}/${shrink}`, load, (this.width * this.height) / shrink ** 2);
  }

  /** { ids, lengths, width, height }. It may be at full size, if that is at hand. */
  mask(frame, shrink) {
    if (this.#masks.has(`${frame}/1`)) shrink = 1;
    const load = async () => this.#sized(await json("GET", `${this.path(frame)}/mask?shrink=${shrink}`), shrink);
    return this.#masks.fetch(`${frame}/${shrink}`, load);
  }

  setMask(frame, runs) {
    this.#masks.keep(`${frame}/1`, Promise.resolve(this.#sized(runs, 1)));
  }

  forgetMasks() {
    this.#masks = new Recent(MASKS_KEPT);
  }

  #sized(runs, shrink) {
    return { ...runs, width: Math.ceil(this.width / shrink), height: Math.ceil(this.height / shrink) };
  }

  /** A magenta veil, thickest where the model is least sure. */
  async doubt(frame) {
    const trust = await image(`${this.path(frame)}/reliability?side=320`);
    const context = new OffscreenCanvas(trust.width, trust.height).getContext("2d", { willReadFrequently: true });
    context.drawImage(trust, 0, 0);
    const veil = context.getImageData(0, 0, trust.width, trust.height);
    for (let i = 0; i < veil.data.length; i += 4) {
      veil.data.set([255, 40, 220, Math.min(350 * (1 - veil.data[i] / DOUBTED_BELOW), 200)], i);
    }
    return createImageBitmap(veil);
  }
}
