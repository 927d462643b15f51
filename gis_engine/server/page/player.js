// Which frame is in view. It always loads the latest that is wanted, so scrubbing never queues up.

import { clamp } from "./dom.js";
import { complain } from "./notices.js";

// While it plays, frames are asked for this many at a time, and one such batch ahead.
const BATCH = 5;
// While scrubbing, this many loads may overlap if each is quick. Slow ones would only hold up the last.
const [OVERLAPPING, QUICK_MS] = [3, 200];
// Until the frame has stood still for this long, its mask need be no finer than the screen.
const SETTLES_AFTER_MS = 150;

export class Player {
  frame = 0;
  playing = false;
  moving = false;
  #slack = 0;
  #waiting = [];
  #loading = 0;
  #isQuick = true;
  #turns = 0;
  #turnShown = 0;
  #plays = 0;
  #settling = null;

  /** `onShow` gets each scene that has loaded, and `onChange` is told of the rest. `shrink(moving)` suits the screen. */
  constructor(work, settings, { shrink, onShow, onChange }, signal) {
    Object.assign(this, { work, settings, shrink, onShow, onChange, signal });
  }

  /** While the frame keeps moving, one within `slack` of it may be shown, if that is quicker to decode. */
  seek(frame, slack = 0) {
    [this.playing, this.#slack] = [false, slack];
    return this.#go(frame);
  }

  /** Load the frame again, as its masks or its size on the screen may have changed. */
  refresh = () =>
    new Promise((resolve) => {
      this.#waiting.push(resolve);
      this.#loadNext();
    });

  /** Plays the range, over and over. */
  async toggle() {
    [this.playing, this.#slack] = [!this.playing, 0];
    this.onChange();
    const [play, interval] = [++this.#plays, 1000 / this.work.state.fps];
    for (let due = performance.now(); this.playing && play === this.#plays && !this.signal.aborted;) {
      const next = this.#after(this.frame);
      this.#prefetch(this.#prefetch(next));
      await this.#go(next);
      // If frames come late, it plays slower and skips none: each is there to be checked.
      due = Math.max(due + interval, performance.now() - interval);
      await new Promise((resolve) => setTimeout(resolve, due - performance.now()));
    }
  }

  async #loadNext() {
    if (!this.#waiting.length || this.#loading >= (this.moving && this.#isQuick ? OVERLAPPING : 1)) return;
    if (this.signal.aborted) return;
    const [waiting, began] = [this.#waiting.splice(0), performance.now()];
    const turn = ++this.#turns;
    this.#loading++;
    const scene = await this.#load();
    this.#loading--;
    this.#isQuick = performance.now() - began < QUICK_MS;
    if (turn > this.#turnShown && !this.signal.aborted) this.onShow(scene);
    this.#turnShown = Math.max(this.#turnShown, turn);
    for (const resolve of waiting) resolve();
    this.#loadNext();
  }

  async #load() {
    const [{ moving }, { footage, state }, shrink] = [this, this.work, this.shrink(this.moving)];
    const frame = moving && this.#slack ? footage.quickFrameNear(this.frame, this.#slack) : this.frame;
    if (moving) footage.prefetch(frame, 1, shrink);
    const doubt = this.settings.doubt && state.scores[frame] > 0 && footage.doubt(frame);
    const parts = [footage.picture(frame, shrink), footage.mask(frame, moving ? shrink : 1), doubt];
    const [picture, mask, veil] = await Promise.all(parts.map((part) => part && part.catch(complain)));
    return { frame, picture, mask, veil, moving };
  }

  #after(frame) {
    const { start, stop } = this.work.range;
    return frame + 1 >= start && frame + 1 < stop ? frame + 1 : start;
  }

  /** Up to the end of the frame's batch. Gives the frame that is played after those. */
  #prefetch(frame) {
    const count = Math.min(BATCH - (frame % BATCH), this.work.range.stop - frame);
    this.work.footage.prefetch(frame, count, this.shrink(true));
    return this.#after(frame + count - 1);
  }

  #go(frame) {
    frame = clamp(Math.round(frame) || 0, 0, this.work.state.frames - 1);
    if (frame !== this.frame) this.#stir();
    this.frame = frame;
    this.onChange();
    return this.refresh();
  }

  #stir() {
    this.moving = this.playing || this.#settling !== null;
    clearTimeout(this.#settling);
    this.#settling = setTimeout(() => {
      if (this.playing && !this.signal.aborted) return this.#stir();
      const wasMoving = this.moving;
      [this.moving, this.#settling] = [false, null];
      if (wasMoving) this.refresh();
    }, SETTLES_AFTER_MS);
  }
}
