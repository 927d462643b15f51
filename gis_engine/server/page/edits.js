// What a stroke, and each command that changes the work, does and says.

import { element } from "./dom.js";
import { toast } from "./notices.js";
import { askForClass } from "./objects.js";
import { shapesOf } from "./shapes.js";
import { describe } from "./words.js";

// A mark this far from its object, as a share of the frame's longer side, may have been meant for another thing.
const FAR = 0.04;

export class Edits {
  #offer = null;

  constructor(work, selection, player, { seek, select }) {
    Object.assign(this, { work, selection, player, seek, select });
  }

  /** Whether a tool can be used now. If not, it says why. */
  allows(tool) {
    const { selection, work } = this;
    const isBegun = tool === "eraser" ? selection.ids.length : selection.exists(selection.id);
    if (["eraser", "exclude"].includes(tool) && !isBegun && !work.waiting) return void toast("Mark the object first.");
    return tool === "eraser" || this.#isOpen();
  }

  /** `mask` is the frame's, as it was under the stroke. */
  async apply(stroke, mask) {
    const target = stroke.tool === "eraser" ? { id: 0 } : stroke.target;
    const isFar = stroke.tool === "include" && mask && this.#liesApart(stroke, mask);
    if ((await this.#annotate(stroke.frame, target, (id) => stroke.prompts(id))) && isFar) this.#offerNewObject(stroke);
  }

  absent() {
    const { target } = this.selection;
    if (this.#isReady()) this.#annotate(this.player.frame, target, (id) => [{ type: "absent", id }]);
  }

  async remove() {
    const { id } = this.selection;
    if (!this.#isReady()) return;
    if (await this.work.remove(id)) toast(`${this.selection.nameOf(id)} is removed. Ctrl+Z brings it back.`);
  }

  nameClass() {
    const { selection, work } = this;
    // The name may be typed while the model is still at the object's first stroke.
    if (selection.exists(selection.id) || work.waiting) askForClass(selection, (...named) => work.setClass(...named));
  }

  /** `way` is "undo" or "redo". It goes to the frame and the object, so that the change is seen. */
  async step(way) {
    const edit = await this.work.step(way);
    if (!edit) return;
    const [{ what, where }, undone] = [describe(edit, this.selection), way === "undo"];
    toast(`${undone ? "Undid" : "Redid"} ${what}: ${where}.${undone ? " Ctrl+Shift+Z brings it back." : ""}`);
    if (edit.frames.length === 1) this.seek(edit.frames[0]);
    // An object whose first stroke is undone keeps its id and its colour for the next try.
    if (edit.objects.length === 1 && (undone || this.selection.exists(edit.objects[0]))) this.select(edit.objects[0]);
  }

  #annotate(frame, target, promptsFor) {
    this.#offer?.remove();
    return this.work.annotate(frame, target, promptsFor, this.selection.untouchable);
  }

  #isOpen() {
    const { id, locked, untouchable } = this.selection;
    if (!untouchable.includes(id)) return true;
    toast(`${this.selection.nameOf(id)} is ${locked.has(id) ? "locked. L unlocks" : "hidden. H shows"} it.`);
  }

  #isReady() {
    return this.selection.exists(this.selection.id) && this.#isOpen();
  }

  #liesApart({ box, target }, mask) {
    const own = shapesOf(mask).find(({ id }) => id === target.id)?.box;
    const gap = own && Math.max(own[0] - box[2], box[0] - own[2], own[1] - box[3], box[1] - own[3]);
    return mask.width === this.work.state.width && gap > FAR * Math.max(mask.width, mask.height);
  }

  #offerNewObject(stroke) {
    // A later edit would be undone in its place.
    if (this.work.waiting) return;
    const offered = JSON.stringify(this.work.state.undo);
    const onclick = async () => {
      this.#offer.remove();
      if (JSON.stringify(this.work.state.undo) !== offered || !(await this.work.step("undo"))) return;
      this.select(null);
      this.#annotate(stroke.frame, this.selection.target, (id) => stroke.prompts(id));
    };
    const joined = `That mark joined ${this.selection.nameOf(stroke.target.id)}.`;
    this.#offer = toast(joined, element("button", { onclick }, "Make it a new object"));
  }
}
