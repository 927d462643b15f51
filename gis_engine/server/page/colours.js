// The colours of objects and of R-scores.

import { clamp } from "./dom.js";

// The overlay video's seven come first. Each of the others is as far as it can be from all those before it.
// prettier-ignore
const OBJECTS = [
  "#ff4040", "#28dc5a", "#ffd228", "#3c82ff", "#e650ff", "#28e1e1", "#ff8c1e", "#ffbbdd", "#778844",
  "#ff3399", "#0088bb", "#bbff00", "#ffeebb", "#bb7755", "#aa66bb", "#ccee77", "#00ff00", "#88ffbb",
  "#aaddff", "#ff7788", "#559900", "#009966", "#aa8811", "#99ccaa", "#aaaaff", "#997799", "#8866ff",
  "#ffbb77", "#ff88ff", "#ee00bb", "#339999", "#bbcc00", "#ff88cc", "#ff5500", "#ffbbaa", "#ff1166",
];
// Red to teal by way of yellow, which colour-blind eyes can also order.
const RAMP = [
  [240, 78, 82],
  [245, 196, 70],
  [45, 190, 180],
];

export const SCORE_GRADIENT = `linear-gradient(90deg, ${RAMP.map((stop) => `rgb(${stop})`)})`;

/** A map from id to colour. An id has its own, unless a lower id has taken it and another is still free. */
export function objectColours(ids) {
  const [colours, taken] = [new Map(), new Set()];
  for (const id of [...new Set(ids)].sort((a, b) => a - b)) {
    if (taken.size === OBJECTS.length) taken.clear();
    let place = (id - 1) % OBJECTS.length;
    while (taken.has(place)) place = (place + 1) % OBJECTS.length;
    taken.add(place);
    colours.set(id, OBJECTS[place]);
  }
  return colours;
}

/** Stretches the ramp over the video's own scores, but never so far that a good video looks bad. */
export class ScoreScale {
  constructor(scores) {
    const lowest = scores.reduce((least, score) => (score > 0 && score < least ? score : least), 0.7);
    this.lowest = Math.floor(lowest * 10) / 10;
  }

  share(score) {
    return clamp((score - this.lowest) / (1 - this.lowest), 0, 1);
  }

  rgb(score) {
    const along = 2 * this.share(score);
    const stop = Math.min(Math.floor(along), 1);
    return RAMP[stop].map((from, i) => Math.round(from + (along - stop) * (RAMP[stop + 1][i] - from)));
  }

  colour(score) {
    return score ? `rgb(${this.rgb(score)})` : "#98a2b3";
  }
}
