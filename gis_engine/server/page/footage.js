// A video's pictures and masks, fetched when needed and kept for a while.

import { image, json } from "./api.js";
import { complain } from "./notices.js";
import { fetchScenes } from "./scenes.js";

const PICTURE_PIXELS_KEPT = 80e6;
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
  #keyframes = [];

  constructor(path, { width, height }) {
    Object.assign(this, { width, height, videoPath: path, path: (frame) => `${path}/frames/${frame}` });
    json("GET", `${path}/keyframes`).then((keyframes) => (this.#keyframes = keyframes), complain);
  }

  /** The nearest keyframe within `slack` frames, or else the frame itself. */
  quickFrameNear(frame, slack) {
    const distance = (other) => Math.abs(other - frame);
    const nearest = this.#keyframes.reduce((best, key) => (distance(key) < distance(best) ? key : best), Infinity);
    return distance(nearest) <= slack ? nearest : frame;
  }

  picture(frame, shrink) {
    return this.#picture(frame, shrink, () => image(`${this.path(frame)}?shrink=${shrink}`));
  }

  /** Has these frames' pictures and masks come in one request, unless the first's are at hand. */
  prefetch(start, count, shrink) {
    if (
      [`${start}/${shrink}`, `${start}/1`].some((key) => this.#masks.has(key)) &&
      this.#pictures.has(`${start}/${shrink}`)
    )
      return;
    const scenes = fetchScenes(this.videoPath, start, count, shrink);
    for (let place = 0; place < count; place++) {
      const [frame, scene] = [start + place, scenes.then((all) => all[place])];
      // The request for one frame gives the reason why it will not decode.
      const decode = ({ jpeg }) => (jpeg ? createImageBitmap(jpeg) : image(this.path(frame)));
      this.#picture(frame, shrink, () => scene.then(decode));
      this.#masks.fetch(`${frame}/${shrink}`, () => scene.then(({ runs }) => this.#sized(runs, shrink)));
      scene.catch(() => "Whoever shows the frame reports it.");
    }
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

  #picture(frame, shrink, load) {
    return this.#pictures.fetch(`${frame}/${shrink}`, load, (this.width * this.height) / shrink ** 2);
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
