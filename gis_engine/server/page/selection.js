// This person's view of the objects: which one is selected, which are hidden or locked, and their names and colours.

import { objectColours } from "./colours.js";
import { recall, remember } from "./remembered.js";

export class Selection {
  /** What strokes go to: { id }. A new object's id is null until its first stroke has asked the server for one. */
  target;
  #existed = false;
  #colours = new Map();
  #objects = new Map();

  constructor(work) {
    this.work = work;
    this.memory = `objects-${work.state.id}`;
    const { hidden, locked } = recall(this.memory) ?? {};
    [this.hidden, this.locked] = [new Set(hidden), new Set(locked)];
    this.target = { id: work.state.objects[0]?.id ?? null };
    this.update();
  }

  /** Follows the server's objects. If the selected one has gone, strokes must not bring it back unasked. */
  update() {
    const { objects, next_object } = this.work.state;
    // Names are kept for the objects that have gone, which undo speaks of.
    for (const object of objects) this.#objects.set(object.id, object);
    this.ids = objects.map(({ id }) => id);
    if (this.#existed && !this.exists(this.id)) this.target = { id: null };
    this.#existed = this.exists(this.id);
    this.#colours = objectColours([...this.ids, this.id ?? next_object]);
  }

  get id() {
    return this.target.id;
  }

  /** With null, a new object. */
  select(id) {
    [this.target, this.#existed] = [{ id }, false];
    this.update();
  }

  exists(id) {
    return this.ids.includes(id);
  }

  /** `kind` is "hidden" or "locked". */
  toggle(kind, id) {
    if (this.exists(id) && !this[kind].delete(id)) this[kind].add(id);
    remember(this.memory, { hidden: [...this.hidden], locked: [...this.locked] });
  }

  /** What cannot be seen must not be drawn over either. */
  get untouchable() {
    return this.ids.filter((id) => this.locked.has(id) || this.hidden.has(id));
  }

  objectOf(id) {
    return this.#objects.get(id);
  }

  nameOf(id) {
    const name = this.objectOf(id)?.class_name ?? "object";
    return id === null ? "New object" : `${name === "object" ? "Object" : name} ${id}`;
  }

  colourOf(id) {
    return this.#colours.get(id ?? this.work.state.next_object) ?? "#ffffff";
  }

  /** How to paint an object: the opacity of its inside and of its edge. Nothing if it is hidden. */
  styleOf(id, { fill, opacity }) {
    if (this.hidden.has(id)) return null;
    return { colour: this.colourOf(id), selected: id === this.id, fill: fill ? opacity : 0, edge: 1 };
  }
}
