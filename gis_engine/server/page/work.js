// The work on one video, kept in step with the server.
// It fires "change"; "masks" when any may be new; "frame" for each streamed mask; and "gone" if the video is deleted.

import { events, json, query } from "./api.js";
import { oneAtATime } from "./dom.js";
import { Footage } from "./footage.js";
import { Lanes } from "./lanes.js";
import { complain, guardAgainstLeaving, toast } from "./notices.js";

const SUGGESTIONS = 4;

export class Work extends EventTarget {
  /** While this page runs a round: how many results it has had, and expects. */
  round = null;
  /** Requests that change the work. They go one at a time, in order. */
  waiting = 0;
  /** Grows when masks change other than by streaming. */
  generation = 0;
  /** Why the server could not be asked, the last time that it was. */
  trouble = null;
  #queue = Promise.resolve();

  constructor(state, signal) {
    super();
    const path = `/videos/${state.id}`;
    Object.assign(this, {
      state,
      signal,
      path,
      footage: new Footage(path, state),
      lanes: new Lanes(path, state.frames),
    });
    /** The frames that rounds, suggestions and playing keep to. */
    this.range = { start: 0, stop: state.frames };
    this.#loadLanes();
  }

  /** `target` is { id }, with null for an object that the server has yet to name. Resolves to whether it was done. */
  annotate(frame, target, promptsFor, locked) {
    return this.#edit(async () => {
      target.id ??= (await json("POST", `${this.path}/objects`)).id;
      const { mask, video } = await json("POST", `${this.path}/annotate`, {
        frame,
        prompts: promptsFor(target.id),
        locked,
      });
      if (this.adopt(video)) this.footage.setMask(frame, mask);
      return true;
    });
  }

  /** `way` is "undo" or "redo". Resolves to the edit, if there was one. */
  step(way) {
    return this.#edit(async () => {
      const edit = this.state[way];
      if (edit) this.adopt(await json("POST", `${this.path}/${way}`));
      return edit;
    });
  }

  remove(id) {
    return this.#edit(async () => this.adopt(await json("DELETE", `${this.path}/objects/${id}`)));
  }

  /** No mask changes, so a round that is streaming stays good. */
  setClass(target, name) {
    return this.#edit(async () => {
      this.state.objects = (await json("PATCH", `${this.path}/objects/${target.id}`, { class_name: name })).objects;
    }, false);
  }

  cancel() {
    return this.#edit(async () => this.adopt(await json("POST", `${this.path}/cancel`)));
  }

  setRange(start, stop) {
    this.range = { start, stop };
    this.#loadLanes();
    this.#fire("change");
  }

  get hasRange() {
    return this.range.stop - this.range.start < this.state.frames;
  }

  /** How many frames of the range await a round. */
  get outdated() {
    return this.lanes.outdatedIn(this.range);
  }

  /** Resolves to whether the round reached its end. It goes on if the editor is left for the library. */
  async propagate() {
    const round = (this.round = { done: 0, total: this.outdated, stoppedHere: false });
    this.#fire("change");
    await this.#queue;
    try {
      const unfinished = this.state.pending || this.state.unreadable.length;
      return unfinished && !round.stoppedHere && (await guardAgainstLeaving(this.#follow(round)));
    } catch (error) {
      complain(error);
    } finally {
      this.round = null;
      this.#loadLanes();
      this.#fire("change");
    }
  }

  /** Notices what others have changed. With a `focus` it also counts the time, and steers the encoding. */
  async check(focus) {
    const { generation } = this;
    try {
      const asked = focus ? json("POST", `${this.path}/focus`, focus) : json("GET", `${this.path}/revision`);
      const { revision, pending, ...progress } = await asked;
      if (generation === this.generation) Object.assign(this.state, progress);
      if (this.round) this.#loadLanes();
      else if (revision > this.state.revision && !this.waiting) await this.#catchUp();
      this.trouble = null;
    } catch (error) {
      if (error.status === 404) return this.#fire("gone");
      if (!this.trouble) complain(error);
      [this.trouble, this.state.propagating] = [error.message, false];
    }
    this.#fire("change");
  }

  /** Takes a state from the server, unless a later one has come first. */
  adopt(state) {
    if (state.revision < this.state.revision) return false;
    if (state.revision > this.state.revision) this.footage.forgetMasks();
    this.state = state;
    this.generation++;
    this.#loadLanes();
    // After the caller has stored any mask that came with the state.
    queueMicrotask(() => ["masks", "change"].forEach((type) => this.#fire(type)));
    return true;
  }

  #catchUp = oneAtATime(async () => this.adopt(await json("GET", this.path)));

  #loadLanes = oneAtATime(async () => {
    if (this.signal.aborted) return;
    await this.lanes.load(this.range, this.round ? 0 : SUGGESTIONS).catch(complain);
    this.#fire("change");
  });

  async #follow(round) {
    const { generation } = this;
    for await (const event of events(`${this.path}/propagate?${query(this.range)}`)) {
      if (event.event === "skipped") complain(new Error(event.detail));
      // After an edit, what is still in the stream is out of date.
      if (event.event === "frame" && generation === this.generation) this.#take(event, round);
      if (event.event !== "end") continue;
      if (event.error) complain(new Error(event.error));
      else if (!event.finished && !round.stoppedHere && !this.signal.aborted)
        toast("Someone else's work stopped your round.");
      this.adopt(event.video);
      return event.finished;
    }
  }

  #take({ frame, score, pending, mask }, round) {
    this.footage.setMask(frame, mask);
    this.state.scores[frame] = score;
    round.total = ++round.done + pending;
    this.#fire("frame", frame);
    this.#fire("change");
  }

  #edit(send, stopsRound = true) {
    if (this.round && stopsRound) this.round.stoppedHere = true;
    this.waiting++;
    this.#fire("change");
    const done = this.#queue.then(send).catch(complain);
    this.#queue = guardAgainstLeaving(done).then(() => {
      this.waiting--;
      this.#fire("change");
    });
    return this.#queue.then(() => done);
  }

  #fire(type, detail) {
    if (!this.signal.aborted) this.dispatchEvent(new CustomEvent(type, { detail }));
  }
}
