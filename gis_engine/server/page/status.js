// The editor's words and button states.

import { SCORE_GRADIENT } from "./colours.js";
import { byId, counted, duration, setText } from "./dom.js";

export const control = (action) => document.querySelector(`[data-action="${action}"]`);

export function showFacts({ name, width, height, frames, cut_off }) {
  setText(byId("name"), name);
  setText(byId("facts"), `${width}×${height} · ${counted(frames, "frame")}`);
  byId("cut-off").hidden = !cut_off;
  setText(byId("last-frame"), `/ ${frames - 1}`);
  byId("frame").max = frames - 1;
  byId("editor").style.setProperty("--ramp", SCORE_GRADIENT);
}

export function showStatus(work, player, settings, scale) {
  const { state } = work;
  setText(byId("seconds"), duration(state.seconds));
  setText(byId("rounds"), counted(state.rounds, "round"));
  const encoding = state.encoded < state.frames && !work.round;
  setText(byId("encoded"), encoding ? `${state.encoded} of ${state.frames} frames encoded` : "");
  setText(byId("lowest"), String(scale.lowest));
  setText(byId("hint"), hint(work, settings));
  byId("hint").classList.toggle("error", Boolean(work.trouble || state.save_error));
  byId("editor").ariaBusy = work.waiting > 0;

  const score = state.scores[player.frame];
  const annotated = state.objects.some((object) => object.annotated.includes(player.frame));
  setText(byId("score"), score ? `R-score ${score.toFixed(2)}${annotated ? " · annotated" : ""}` : "Not reached yet");
  byId("score").style.setProperty("--colour", scale.colour(score));
  if (document.activeElement !== byId("frame")) byId("frame").value = player.frame;

  for (const tool of ["draw", "erase", "box"]) control(tool).ariaPressed = settings.tool === tool;
  for (const layer of ["masks", "doubt"]) control(layer).ariaPressed = settings[layer];
  control("undo").disabled = !state.can_undo;
  control("redo").disabled = !state.can_redo;
  control("download").disabled = !state.objects.length;
  byId("partial").hidden = !work.unfinished;
  control("play").ariaLabel = player.playing ? "Pause" : "Play";
  control("play").querySelector("use").setAttribute("href", player.playing ? "#i-pause" : "#i-play");
  showRound(work);
}

function showRound({ state, round, waiting, unfinished }) {
  const [button, [label, key]] = [byId("propagate"), byId("propagate").children];
  const resting = state.pending ? `Propagate to ${counted(state.pending, "frame")}` : "Propagate";
  setText(label, round ? `Stop · ${round.done} of ${round.total}` : resting);
  setText(key, round ? "Esc" : "Enter");
  button.disabled = !round && !unfinished && !waiting;
  button.classList.toggle("running", Boolean(round));
  if (round) button.style.setProperty("--done", `${(100 * round.done) / (round.total || 1)}%`);
}

function hint({ state, round, trouble }, settings) {
  if (trouble) return trouble;
  if (state.save_error) return `Not saved: ${state.save_error}`;
  if (round) return "Propagating. Draw at any time to step in.";
  if (state.propagating) return "Someone else is propagating this video.";
  if (!state.objects.some(({ id }) => id === settings.object)) return `Scribble on object ${settings.object}.`;
  if (state.pending) return "Refine this frame, then propagate.";
  if (state.unreadable.length) return `${counted(state.unreadable.length, "frame")} could not be read. Propagate to try again.`;
  return "Check the suggested frames, or download.";
}
