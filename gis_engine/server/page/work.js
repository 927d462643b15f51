// The work on one video, kept in step with the server. It fires "change", and "frame" for each streamed mask.

import { events, json } from "./api.js";
import { complain } from "./dom.js";
import { Footage } from "./footage.js";

export class Work extends EventTarget {
  /** While this page runs a round: how many results it has had, and expects. */
  round = null;
  /** Requests that change the work. They go one at a time, in order. */
  waiting = 0;
  /** Grows when masks change other than by streaming. */
  generation = 0;
  /** Why the last report failed, if it did. */
  trouble = null;
  #queue = Promise.resolve();

  constructor(state, signal) {
    super();
    Object.assign(this, { state, signal, path: `/${state.id}`, footage: new Footage(state) });
  }

  annotate(frame, prompts) {
    return this.#edit(async () => {
      const { mask, video } = await json("POST", `${this.path}/annotate`, { frame, prompts });
      this.#adopt(video);
      this.footage.setMask(frame, mask);
    });
  }

  undo() {
    return this.#edit(async () => this.#adopt(await json("POST", `${this.path}/undo`)));
  }

  redo() {
    return this.#edit(async () => this.#adopt(await json("POST", `${this.path}/redo`)));
  }

  remove(id) {
    return this.#edit(async () => this.#adopt(await json("DELETE", `${this.path}/objects/${id}`)));
  }

  /** No mask changes, so a round that is streaming stays good. */
  setClass(id, name) {
    return this.#edit(async () => {
      this.state.objects = (await json("PATCH", `${this.path}/objects/${id}`, { class_name: name })).objects;
    });
  }

  cancel() {
    return this.#edit(async () => this.#adopt(await json("POST", `${this.path}/cancel`)));
  }

  /** Resolves to whether the round reached its end. */
  async propagate() {
    const round = (this.round = { done: 0, total: this.state.pending });
    this.#changed();
    await this.#queue;
    const { generation } = this;
    let finished = false;
    try {
      if (!this.unfinished) return false;
      for await (const event of events(`${this.path}/propagate`, this.signal)) {
        if (event.event === "skipped") complain(new Error(event.detail));
        // After an edit, what is still in the stream is out of date.
        if (event.event === "frame" && generation === this.generation) this.#take(event, round);
        if (event.event !== "end") continue;
        if (event.error) complain(new Error(event.error));
        this.#adopt(event.video);
        finished = event.finished;
      }
    } catch (error) {
      if (!this.signal.aborted) complain(error);
    } finally {
      this.round = null;
      this.#changed();
    }
    return finished;
  }

  /** Counts the time, steers the encoding, and notices what others have changed. */
  async report(focus) {
    const { generation } = this;
    try {
      const { revision, pending, ...progress } = await json("POST", `${this.path}/focus`, focus);
      if (generation === this.generation) Object.assign(this.state, progress);
      if (revision > this.state.revision && !this.round && !this.waiting) this.#adopt(await json("GET", this.path));
      this.trouble = null;
    } catch (error) {
      if (!this.trouble) complain(error);
      this.trouble = error.message;
    }
    this.#changed();
  }

  /** Whether any frame awaits a round, even one that could not be read last time. */
  get unfinished() {
    return this.state.pending > 0 || this.state.unreadable.length > 0;
  }

  #take({ frame, score, pending, mask }, round) {
    this.footage.setMask(frame, mask);
    this.state.scores[frame] = score;
    this.state.pending = pending;
    round.total = ++round.done + pending;
    this.dispatchEvent(new CustomEvent("frame", { detail: frame }));
    this.#changed();
  }

  #edit(send) {
    this.waiting++;
    this.#changed();
    this.#queue = this.#queue.then(send).catch(complain).then(() => {
      this.waiting--;
      this.#changed();
    });
    return this.#queue;
  }

  #adopt(state) {
    if (state.revision < this.state.revision) return;
    if (state.revision > this.state.revision) this.footage.masks.clear();
    this.state = state;
    this.generation++;
  }

  #changed() {
    if (!this.signal.aborted) this.dispatchEvent(new Event("change"));
  }
}
