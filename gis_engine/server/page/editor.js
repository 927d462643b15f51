// Ties the editor's parts together, and says what each control does.

import { ScoreScale } from "./colours.js";
import { byId, clamp, control, listener, oncePerRefresh } from "./dom.js";
import { Edits } from "./edits.js";
import { askForExport } from "./exporting.js";
import { askForImport } from "./importing.js";
import { bindKeys } from "./keys.js";
import { bindNavigation } from "./navigation.js";
import { complain, toast } from "./notices.js";
import { showObjects } from "./objects.js";
import { Player } from "./player.js";
import { keepInTouch } from "./presence.js";
import { Selection } from "./selection.js";
import { Stage } from "./stage.js";
import { showFacts, showFrame, showWork } from "./status.js";
import { adviceOf, markCurrentSuggestion, showSuggestions } from "./suggestions.js";
import { Timeline } from "./timeline.js";
import { bindToolbar, firstSettings, showToolbar } from "./toolbar.js";
import { Work } from "./work.js";

export function openEditor(state, firstFrame, signal) {
  const [work, settings, listen] = [new Work(state, signal), firstSettings(), listener(signal)];
  const selection = new Selection(work);
  let scale = new ScoreScale(state.scores);
  // Whether the view travels with the round. Any move by the user ends that.
  let following = false;

  function renderFrame() {
    showFrame(work, selection, player, scale);
    markCurrentSuggestion(player.frame);
    timeline.showFrame(player.frame);
  }

  const render = oncePerRefresh(() => {
    if (signal.aborted) return;
    scale = new ScoreScale(work.state.scores);
    showWork(work, selection, settings, scale);
    showObjects(selection, { select, toggle, nameClass: () => edits.nameClass() });
    showSuggestions(work, selection, scale, visit);
    timeline.show(scale, adviceOf(work, selection));
    renderFrame();
  });

  const onChange = oncePerRefresh(() => signal.aborted || renderFrame());
  const player = new Player(
    work,
    settings,
    { shrink: (moving) => stage.shrink(moving), onShow: (scene) => stage.show(scene), onChange },
    signal,
  );
  const stage = new Stage(
    [state.width, state.height],
    settings,
    selection,
    { onBegin, onStroke, onPick: select, onZoom: player.refresh },
    signal,
  );
  const timeline = new Timeline(work, selection, { seek, select }, signal);
  const edits = new Edits(work, selection, player, { seek, select });

  function onBegin(tool, frame) {
    if (!edits.allows(tool)) return false;
    seek(frame);
    work.check({ frame, drawing: true });
    return true;
  }

  async function onStroke(stroke) {
    if (!settings.masks) set({ masks: true });
    await edits.apply(stroke, stage.shown.mask);
    await player.refresh();
  }

  function focus() {
    const watching = player.playing || player.moving;
    return { frame: watching || following ? null : player.frame, drawing: Boolean(stage.stroke), watching };
  }

  function seek(frame, slack) {
    following = false;
    if (frame !== undefined) player.seek(frame, slack);
  }

  /** Goes to a suggested frame, ready to draw on the object that it is for. */
  function visit(frame) {
    const advice = work.lanes.advice.find((each) => each.frame === frame);
    seek(frame);
    if (advice) select(advice.object_id);
  }

  function set(changes) {
    Object.assign(settings, changes);
    showToolbar(settings);
    if ("doubt" in changes) player.refresh();
    stage.repaint();
    render();
  }

  function select(id) {
    selection.select(id);
    // There is nothing yet to take away from a new object.
    set(id === null && ["exclude", "eraser"].includes(settings.tool) ? { tool: "include" } : {});
  }

  function selectBeside(step) {
    const { ids, id } = selection;
    if (ids.length) select(ids[clamp((ids.includes(id) ? ids.indexOf(id) : ids.length) + step, 0, ids.length - 1)]);
  }

  function toggle(kind, id) {
    selection.toggle(kind, id);
    set({});
  }

  async function propagate() {
    if (work.round) return;
    const origin = player.frame;
    following = !player.playing;
    const finished = await work.propagate();
    seek(finished && following ? origin : undefined);
  }

  const actions = {
    ...bindToolbar(settings, set, signal),
    ...bindNavigation(work, selection, player, { seek, visit }, signal),
    newObject: () => select(null),
    selectByKey: ({ key }) => selection.exists(Number(key)) && select(Number(key)),
    previousObject: () => selectBeside(-1),
    nextObject: () => selectBeside(1),
    hide: () => toggle("hidden", selection.id),
    lock: () => toggle("locked", selection.id),
    nameClass: () => edits.nameClass(),
    absent: () => edits.absent(),
    remove: () => edits.remove(),
    undo: () => edits.step("undo"),
    redo: () => edits.step("redo"),
    propagate,
    // The second half of a double click must not undo the first.
    propagateOrStop: ({ detail }) => detail < 2 && (work.round || work.state.propagating ? work.cancel() : propagate()),
    stop: () => (stage.stroke ? stage.abandon() : work.round && work.cancel()),
    play() {
      following = false;
      player.toggle();
      work.check(focus());
    },
    zoomIn: () => stage.zoomBy(1.5),
    zoomOut: () => stage.zoomBy(1 / 1.5),
    fit: () => stage.zoomBy(0),
    fewerFrames: () => timeline.zoomBy(3),
    moreFrames: () => timeline.zoomBy(1 / 3),
    taller: () => (control("taller").ariaPressed = byId("timeline").classList.toggle("tall")),
    import: () => askForImport(work, ([first]) => selection.id === null && select(first)),
    download: () => selection.ids.length && askForExport(work, selection),
    help: () => byId("help").showModal(),
  };

  bindKeys(actions, signal);
  listen(byId("editor"), "click", (event) => actions[event.target.closest("button")?.dataset.action]?.(event));
  listen(work, "frame", ({ detail: frame }) =>
    following ? player.seek(frame) : frame === player.frame && player.refresh(),
  );
  listen(work, "masks", player.refresh);
  listen(work, "change", () => {
    selection.update();
    render();
  });
  listen(work, "gone", () => {
    byId("toasts").replaceChildren();
    complain(new Error(`Someone has deleted ${state.name}, with its masks.`));
    location.hash = "";
  });
  signal.addEventListener(
    "abort",
    () => work.round && toast(`The round on ${state.name} goes on while this page is open.`),
  );
  keepInTouch(work, player, focus, signal);

  for (const id of ["objects", "suggestions"]) byId(id).replaceChildren();
  showFacts(state);
  set({});
  player.seek(firstFrame);
}
