// Pixels as paths, which stay sharp at any zoom and cost by their outline, not their area.
// "Rows" are a Map from y to the x at which that row's spans start and end, in order.

/** Each object's rows. */
function rowsByObject({ ids, lengths, width }) {
  const objects = new Map();
  let end = 0;
  ids.forEach((id, run) => {
    let start = end;
    end += lengths[run];
    if (!id) return;
    if (!objects.has(id)) objects.set(id, new Map());
    const rows = objects.get(id);
    for (let y = Math.floor(start / width); start < end; start = ++y * width) {
      if (!rows.has(y)) rows.set(y, []);
      rows.get(y).push(start - y * width, Math.min(end - y * width, width));
    }
  });
  return objects;
}

/** The object at a pixel of a mask; 0 or nothing if there is none. */
export function idAt({ ids, lengths, width }, x, y) {
  let end = 0;
  return x >= 0 && x < width && y >= 0 && ids.find((_, run) => (end += lengths[run]) > y * width + x);
}

/** Adds the pixels from `start` to before `end`, joining the spans that they touch. */
export function addSpan(rows, y, start, end) {
  if (!rows.has(y)) rows.set(y, []);
  const ends = rows.get(y);
  let first = 0;
  while (ends[first + 1] < start) first += 2;
  let last = first;
  for (; ends[last] <= end; last += 2) [start, end] = [Math.min(start, ends[last]), Math.max(end, ends[last + 1])];
  ends.splice(first, last - first, start, end);
}

/** { area, outline, box }, with the box as [left, top, right, bottom]. */
export function trace(rows) {
  const [area, outline, box] = [new Path2D(), new Path2D(), [Infinity, Infinity, 0, 0]];
  const line = (x0, y0, x1, y1) => {
    outline.moveTo(x0, y0);
    outline.lineTo(x1, y1);
  };
  // Two rows differ between every other pair of their sorted ends.
  const edgesAbove = (y) => {
    const ends = [...(rows.get(y - 1) ?? []), ...(rows.get(y) ?? [])].sort((a, b) => a - b);
    for (let i = 0; i < ends.length; i += 2) if (ends[i] < ends[i + 1]) line(ends[i], y, ends[i + 1], y);
  };
  for (const [y, ends] of rows) {
    for (let i = 0; i < ends.length; i += 2) area.rect(ends[i], y, ends[i + 1] - ends[i], 1);
    for (const x of ends) line(x, y, x, y + 1);
    edgesAbove(y);
    if (!rows.has(y + 1)) edgesAbove(y + 1);
    box.splice(
      0,
      4,
      Math.min(box[0], ends[0]),
      Math.min(box[1], y),
      Math.max(box[2], ends.at(-1)),
      Math.max(box[3], y + 1),
    );
  }
  return { area, outline, box };
}

const traced = new WeakMap();

/** A mask's objects, each as { id, area, outline, box }. */
export function shapesOf(mask) {
  if (!traced.has(mask))
    traced.set(
      mask,
      [...rowsByObject(mask)].map(([id, rows]) => ({ id, ...trace(rows) })),
    );
  return traced.get(mask);
}

/** `context` is in the mask's pixels, each `scale` screen pixels wide. `styleOf(id)` gives nothing for a hidden object. */
export function paintShapes(context, mask, scale, styleOf) {
  context.save();
  context.lineCap = "square";
  for (const { id, area, outline } of shapesOf(mask)) {
    const style = styleOf(id);
    if (!style) continue;
    context.fillStyle = context.strokeStyle = style.colour;
    context.globalAlpha = style.fill;
    if (style.fill) context.fill(area);
    context.globalAlpha = style.edge;
    context.lineWidth = (style.selected ? 2 : 1) / scale;
    context.stroke(outline);
  }
  context.restore();
}
