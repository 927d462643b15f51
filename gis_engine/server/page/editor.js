// Ties the editor's parts together, and says what each control does.

import { download } from "./api.js";
import { ScoreScale } from "./colours.js";
import { byId, complain, oncePerRefresh, onResize, toast } from "./dom.js";
import { bindKeys } from "./keys.js";
import { forgetPanels, showObjects, showSuggestions } from "./panels.js";
import { Player } from "./player.js";
import { Stage } from "./stage.js";
import { showFacts, showStatus } from "./status.js";
import { paintTimeline, scrubWith } from "./timeline.js";
import { Work } from "./work.js";

const AWAY_AFTER_MS = 20_000;

export function openEditor(state, firstFrame, signal) {
  const work = new Work(state, signal);
  const settings = { tool: "draw", object: state.objects[0]?.id ?? 1, masks: true, doubt: false };
  const listen = (target, type, handle) => target.addEventListener(type, handle, { signal });
  // Whether the view travels with the round. Any move by the user ends that.
  let following = false;
  let generation = work.generation;
  let lastInput = performance.now();

  const render = oncePerRefresh(() => {
    if (signal.aborted) return;
    const scale = new ScoreScale(work.state.scores);
    showStatus(work, player, settings, scale);
    showObjects(work.state, settings.object, { select, nameClass, absent, remove });
    showSuggestions(work, suggestions(), scale, player.frame, visit);
    paintTimeline(byId("timeline"), work.state, scale, suggestions(), player.frame);
  });
  // A frame that arrives late must not slide under a stroke.
  const onShow = (scene) => (stage.stroke && stage.stroke.frame !== scene.frame) || stage.show(scene);
  const player = new Player(work, settings, { onShow, onChange: render }, signal);
  const stage = new Stage(byId("stage"), [state.width, state.height], settings, { onBegin, onStroke }, signal);

  function onBegin(frame) {
    seek(frame);
    report();
  }

  async function onStroke(frame, prompts) {
    set({ masks: true });
    if (!prompts[0].id && !work.state.objects.length && !work.waiting) return toast("Draw on an object first.");
    await work.annotate(frame, prompts);
    await player.refresh();
  }

  function report() {
    const moving = player.playing || following;
    return work.report({ frame: moving ? null : player.frame, drawing: Boolean(stage.stroke) });
  }

  function suggestions() {
    const { scores, suggestions } = work.state;
    const begun = work.state.rounds || scores.some((score) => score > 0 && score < 1);
    return begun && !work.round ? suggestions.filter((frame) => scores[frame] < 1) : [];
  }

  function seek(frame) {
    following = false;
    if (frame !== undefined) player.seek(frame);
  }

  /** Goes to a suggested frame, ready to draw on the object that it is for. */
  function visit(frame) {
    const advice = work.state.advice.find((each) => each.frame === frame);
    seek(frame);
    if (advice) set({ object: advice.object_id });
  }

  function set(changes) {
    Object.assign(settings, changes);
    stage.repaint();
    render();
  }

  const exists = (id) => work.state.objects.some((object) => object.id === id);
  const select = (object) => set({ object, tool: settings.tool === "erase" ? "draw" : settings.tool });
  const absent = (id) => exists(id) && work.annotate(player.frame, [{ type: "absent", id }]);
  const annotated = () => work.state.objects.flatMap((object) => object.annotated).sort((a, b) => a - b);

  function nameClass(id) {
    const object = work.state.objects.find((each) => each.id === id);
    const name = object && prompt(`What is object ${id}? Exports use this name as its class.`, object.class_name);
    if (name) work.setClass(id, name);
  }

  async function remove(id) {
    if (!exists(id)) return;
    await work.remove(id);
    if (exists(id)) return;
    toast(`Object ${id} removed. Ctrl+Z brings it back.`);
    if (id === settings.object) select(work.state.objects[0]?.id ?? 1);
  }

  async function propagate() {
    if (work.round) return work.cancel();
    if (!work.unfinished && !work.waiting) return;
    const origin = player.frame;
    following = !player.playing;
    const finished = await work.propagate();
    seek(finished && following ? origin : undefined);
  }

  const actions = {
    draw: () => set({ tool: "draw" }),
    erase: () => set({ tool: "erase" }),
    box: () => set({ tool: "box" }),
    masks: () => set({ masks: !settings.masks }),
    doubt() {
      set({ doubt: !settings.doubt });
      player.refresh();
    },
    newObject() {
      // A stroke on its way is about to create the selected object.
      select(Math.max(work.state.objects.at(-1)?.id ?? 0, work.waiting ? settings.object : 0) + 1);
    },
    selectByKey: (event) => select(Number(event.key)),
    nameClass: () => nameClass(settings.object),
    absent: () => absent(settings.object),
    remove: () => remove(settings.object),
    undo: () => (work.state.can_undo || work.waiting) && work.undo(),
    redo: () => (work.state.can_redo || work.waiting) && work.redo(),
    propagate,
    stop: () => (stage.stroke ? stage.abandon() : work.round && work.cancel()),
    suggested() {
      const frames = suggestions();
      visit(frames[(frames.indexOf(player.frame) + 1) % frames.length]);
    },
    play() {
      following = false;
      player.toggle();
    },
    previous: (event) => seek(player.frame - (event.shiftKey ? 10 : 1)),
    next: (event) => seek(player.frame + (event.shiftKey ? 10 : 1)),
    previousAnnotated: () => seek(annotated().findLast((frame) => frame < player.frame)),
    nextAnnotated: () => seek(annotated().find((frame) => frame > player.frame)),
    first: () => seek(0),
    last: () => seek(state.frames - 1),
    zoomIn: () => stage.zoomBy(1.5),
    zoomOut: () => stage.zoomBy(1 / 1.5),
    fit: () => stage.fit(),
    openDownloads: () => work.state.objects.length && byId("formats").showPopover(),
    help: () => byId("help").showModal(),
  };

  bindKeys(actions, signal);
  scrubWith(byId("timeline"), state.frames, seek, signal);
  onResize(byId("timeline"), render, signal);
  listen(byId("editor"), "click", (event) => {
    const { action, format } = event.target.closest("button")?.dataset ?? {};
    actions[action]?.(event);
    if (!format) return;
    byId("formats").hidePopover();
    const partial = work.unfinished;
    toast(partial ? "Downloading only the finished frames." : "Preparing the download…");
    download(`${work.path}/export?format=${format}&partial=${partial}`).catch(complain);
  });
  listen(byId("formats"), "toggle", (event) => event.newState === "open" && event.target.firstElementChild.focus());
  listen(byId("frame"), "change", (event) => {
    seek(event.target.valueAsNumber);
    event.target.blur();
  });
  listen(work, "frame", ({ detail: frame }) => {
    if (following) player.seek(frame);
    else if (frame === player.frame) player.refresh();
  });
  listen(work, "change", () => {
    if (generation !== work.generation) player.refresh();
    generation = work.generation;
    render();
  });

  for (const type of ["pointermove", "pointerdown", "keydown"]) {
    listen(window, type, () => (lastInput = performance.now()));
  }
  const clock = setInterval(() => {
    const present = performance.now() - lastInput < AWAY_AFTER_MS || work.round;
    if (!present || document.hidden) return;
    report();
    history.replaceState(null, "", `#video=${state.id}&frame=${player.frame}`);
  }, 1000);
  signal.addEventListener("abort", () => clearInterval(clock));

  forgetPanels();
  showFacts(state);
  player.seek(firstFrame);
}
