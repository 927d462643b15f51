// The tool, the brush's size and how masks look. All but the tool and the layers are remembered.

import { byId, clamp, control, listener, setText } from "./dom.js";
import { recall, remember } from "./remembered.js";
import { hasSize } from "./strokes.js";

const TOOLS = ["include", "exclude", "box", "brush", "eraser"];
// Odd, so that a brush has a middle pixel.
const BRUSH_SIZES = [1, 3, 5, 7, 9, 13, 17, 23, 31, 41, 55, 75, 101, 151, 201, 301];

export const firstSettings = () => ({
  brushSize: 13,
  fill: true,
  opacity: 0.35,
  ...recall("settings"),
  tool: "include",
  masks: true,
  doubt: false,
});

/** Gives the toolbar's actions. `set` changes some of the settings. */
export function bindToolbar(settings, set, signal) {
  const listen = listener(signal);
  const sizeAt = (place) => set({ brushSize: BRUSH_SIZES[clamp(place, 0, BRUSH_SIZES.length - 1)] });
  byId("brush-size").max = BRUSH_SIZES.length - 1;
  listen(byId("brush-size"), "input", ({ target }) => sizeAt(target.valueAsNumber));
  listen(byId("opacity"), "input", ({ target }) =>
    set({ opacity: target.valueAsNumber / 100, fill: true, masks: true }),
  );
  return {
    ...Object.fromEntries(TOOLS.map((tool) => [tool, () => set({ tool })])),
    smaller: () => sizeAt(BRUSH_SIZES.indexOf(settings.brushSize) - 1),
    larger: () => sizeAt(BRUSH_SIZES.indexOf(settings.brushSize) + 1),
    masks: () => set({ masks: !settings.masks }),
    fill: () => set({ fill: !settings.fill, masks: true }),
    doubt: () => set({ doubt: !settings.doubt }),
  };
}

export function showToolbar(settings) {
  const { tool, brushSize, fill, opacity } = settings;
  for (const each of TOOLS) control(each).ariaPressed = tool === each;
  for (const layer of ["masks", "fill", "doubt"]) control(layer).ariaPressed = settings[layer];
  byId("sizing").classList.toggle("idle", !hasSize(tool));
  byId("brush-size").value = BRUSH_SIZES.indexOf(brushSize);
  setText(byId("brush-pixels"), (byId("brush-size").ariaValueText = `${brushSize} px`));
  byId("opacity").value = 100 * opacity;
  remember("settings", { brushSize, fill, opacity });
}
