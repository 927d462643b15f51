// Each object through the video, and the advice on it, kept in step with the server.

import { json, query } from "./api.js";

export const PRESENT = 1;
export const OUTDATED = 2;

function unpacked({ digest, scores, present, outdated }) {
  const text = atob(scores);
  const [hundredths, flags] = [new Uint8Array(text.length), new Uint8Array(text.length)];
  for (let frame = 0; frame < text.length; frame++) hundredths[frame] = text.charCodeAt(frame);
  for (const [flag, stretches] of [
    [PRESENT, present],
    [OUTDATED, outdated],
  ]) {
    for (const [start, stop] of stretches) for (let frame = start; frame < stop; frame++) flags[frame] |= flag;
  }
  return { digest, hundredths, flags };
}

export class Lanes {
  /** By id: { digest, hundredths, flags }. The last two have a byte for each frame. */
  byObject = new Map();
  /** { frame, object_id, reason }, best first. */
  advice = [];

  constructor(path, frames) {
    this.path = path;
    /** `OUTDATED` on the frames where any object is, and `PRESENT` throughout. */
    this.flags = new Uint8Array(frames);
  }

  async load(range, adviceCount) {
    const known = new Map([...this.byObject.values()].map((lane) => [lane.digest, lane]));
    const asked = query({ ...range, count: adviceCount, known: [...known.keys()] });
    const { lanes, advice } = await json("GET", `${this.path}/timeline?${asked}`);
    this.byObject = new Map(lanes.map((lane) => [lane.id, known.get(lane.digest) ?? unpacked(lane)]));
    this.advice = advice;
    const all = (this.flags = new Uint8Array(this.flags.length).fill(PRESENT));
    for (const { flags } of this.byObject.values()) for (let i = 0; i < all.length; i++) all[i] |= flags[i];
  }

  outdatedIn({ start, stop }) {
    let count = 0;
    for (let frame = start; frame < stop; frame++) if (this.flags[frame] & OUTDATED) count++;
    return count;
  }
}
