// The sentences that depend on the state of the work.

import { counted } from "./dom.js";

const ACTIONS = {
  erase: "erasing",
  negative: "exclusion",
  absent: "absence",
  prompts: "marks",
  series: "import",
  remove: "removal",
};

/** An edit in two parts, such as "brush and its round" and "dog 2, frame 14". */
export function describe({ action, frames, objects, propagated }, selection) {
  const what = `${ACTIONS[action] ?? action}${propagated && action !== "remove" ? " and its round" : ""}`;
  const who = objects.length === 1 ? selection.nameOf(objects[0]) : counted(objects.length, "object");
  const where =
    frames.length === 1 ? `, frame ${frames[0]}` : frames.length ? `, ${counted(frames.length, "frame")}` : "";
  return { what, where: who + where };
}

export function hint(work, selection, { tool }) {
  const { state, round, trouble } = work;
  if (trouble) return trouble;
  if (state.save_error) return `Not saved: ${state.save_error}`;
  if (round) return "Propagating. Draw at any time to step in.";
  if (state.propagating) return "A round that was started elsewhere is running.";
  if (!selection.exists(selection.id)) return "Click, scribble or drag a box on the object that you want.";
  if (selection.untouchable.includes(selection.id))
    return `This object is ${selection.locked.has(selection.id) ? "locked" : "hidden"}, so strokes leave it alone.`;
  if (tool === "brush" || tool === "eraser")
    return "Exactly the pixels under the cursor change. The keys [ and ] set its size.";
  if (state.unreadable.length && !state.pending)
    return `${counted(state.unreadable.length, "frame")} could not be read. Propagate to try again.`;
  if (work.outdated) return "Marks go to the selected object. For another thing, press New (N) first.";
  return state.pending
    ? "This range is done. Other frames still await a round."
    : "Check the suggested frames, or download.";
}
