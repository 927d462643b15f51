// The editor's words and button states.

import { SCORE_GRADIENT } from "./colours.js";
import { byId, control, counted, duration, setAttribute, setIcon, setLabel, setText } from "./dom.js";
import { OUTDATED, PRESENT } from "./lanes.js";
import { describe, hint } from "./words.js";

export function showFacts({ name, width, height, frames, cut_off }) {
  setText(byId("name"), (byId("name").title = name));
  setText(byId("facts"), `${width}×${height} · ${counted(frames, "frame")}`);
  byId("cut-off").hidden = !cut_off;
  setText(byId("last-frame"), `/ ${frames - 1}`);
  byId("frame").max = frames - 1;
  byId("editor").style.setProperty("--ramp", SCORE_GRADIENT);
}

export function showWork(work, selection, settings, scale) {
  const { state, range } = work;
  setText(byId("effort"), `${duration(state.seconds)} · ${counted(state.rounds, "round")}`);
  const encoding = state.encoded < state.frames && !work.round;
  setText(byId("encoded"), encoding ? `${state.encoded} of ${state.frames} frames encoded` : "");
  setText(byId("lowest"), String(scale.lowest));
  setText(byId("hint"), hint(work, selection, settings));
  byId("hint").classList.toggle("error", Boolean(work.trouble || state.save_error));
  byId("editor").ariaBusy = work.waiting > 0;
  control("download").disabled = !state.objects.length;
  control("clearRange").hidden = !work.hasRange;
  setText(byId("range"), `${range.start}–${range.stop - 1}`);
  showStep("undo", "Undo", "Ctrl+Z", state, selection);
  showStep("redo", "Redo", "Ctrl+Shift+Z", state, selection);
  showRound(work);
}

/** Only this part changes while frames go by. */
export function showFrame(work, selection, { frame, playing }, scale) {
  const lane = work.lanes.byObject.get(selection.id);
  const [flags, score] = [lane?.flags[frame], (lane?.hundredths[frame] ?? 0) / 100];
  const annotated = lane && selection.objectOf(selection.id).annotated.includes(frame);
  const known = flags & PRESENT ? `R-score ${score.toFixed(2)}` : "out of view";
  const standing = annotated ? "annotated" : !score ? "not reached yet" : flags & OUTDATED ? "out of date" : known;
  setText(byId("score"), lane ? `${selection.nameOf(selection.id)}: ${standing}` : "");
  byId("score").style.color = scale.colour(flags === PRESENT && score);
  if (document.activeElement !== byId("frame")) byId("frame").value = frame;
  setAttribute(control("play"), "aria-label", playing ? "Pause" : "Play");
  setIcon(control("play"), playing ? "pause" : "play");
}

function showStep(way, verb, keys, state, selection) {
  const [button, edit] = [control(way), state[way]];
  const { what, where } = edit ? describe(edit, selection) : {};
  setText(button.querySelector("b"), edit ? `${verb} ${what}` : verb);
  setText(button.querySelector("small"), edit ? (edit.obstacle ? "changed by someone else" : where) : "");
  const all = edit?.obstacle
    ? `Cannot ${way} ${what}: ${edit.obstacle}`
    : `${verb} ${edit ? `${what}: ${where} ` : ""}(${keys})`;
  setLabel(button, all);
  button.disabled = !state[`can_${way}`];
}

function showRound({ state, round, waiting, outdated }) {
  const [button, [label, key]] = [byId("propagate"), byId("propagate").children];
  const resting = state.propagating
    ? "Stop the round"
    : outdated
      ? `Propagate to ${counted(outdated, "frame")}`
      : "Propagate";
  setText(label, round ? `Stop · ${round.done} of ${round.total}` : resting);
  setText(key, round ? "Esc" : state.propagating ? "" : "Enter");
  button.disabled = !round && !outdated && !waiting;
  button.classList.toggle("running", Boolean(round));
  if (round) button.style.setProperty("--done", `${(100 * round.done) / (round.total || 1)}%`);
}
