// The commands that move through the video, and choose the range.

import { byId, listener } from "./dom.js";
import { adviceOf } from "./suggestions.js";

/** Gives the actions. `seek` with no frame stays where it is. */
export function bindNavigation(work, selection, player, { seek, visit }, signal) {
  const listen = listener(signal);
  const annotated = () => work.state.objects.flatMap((object) => object.annotated).sort((a, b) => a - b);
  const { frames } = work.state;

  listen(byId("frame"), "change", ({ target }) => target.value && seek(target.valueAsNumber));
  listen(byId("frame"), "keydown", ({ key, target }) => {
    if (key === "Escape") target.value = player.frame;
    if (key === "Escape" || key === "Enter") target.blur();
  });
  listen(byId("frame"), "focus", ({ target }) => target.select());
  listen(byId("frame"), "blur", () => player.onChange());

  return {
    previous: (event) => seek(player.frame - (event.shiftKey ? 10 : 1)),
    next: (event) => seek(player.frame + (event.shiftKey ? 10 : 1)),
    previousAnnotated: () => seek(annotated().findLast((frame) => frame < player.frame)),
    nextAnnotated: () => seek(annotated().find((frame) => frame > player.frame)),
    first: () => seek(work.range.start),
    last: () => seek(work.range.stop - 1),
    suggested() {
      const suggested = adviceOf(work, selection).map(({ frame }) => frame);
      visit(suggested[(suggested.indexOf(player.frame) + 1) % suggested.length]);
    },
    rangeStart: () => work.setRange(player.frame, work.range.stop > player.frame ? work.range.stop : frames),
    rangeEnd: () => work.setRange(work.range.start <= player.frame ? work.range.start : 0, player.frame + 1),
    clearRange: () => work.setRange(0, frames),
  };
}
