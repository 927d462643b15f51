// A mask as a coloured picture. It blurs when enlarged, but is much quicker than paths, so moving frames use it.

const canvas = new OffscreenCanvas(1, 1);
let image = new ImageData(1, 1);

/** One pixel of an ImageData, as a number. */
export const pixel = (red, green, blue, opacity = 1) =>
  new Uint32Array(Uint8ClampedArray.of(red, green, blue, 255 * opacity).buffer)[0];

function inksOf(style) {
  const rgb = style && [1, 3, 5].map((place) => parseInt(style.colour.slice(place, place + 2), 16));
  return style ? { fill: pixel(...rgb, style.fill), edge: pixel(...rgb, style.edge) } : { fill: 0, edge: 0 };
}

/** `styleOf` is as for `paintShapes`. The next call paints over the canvas that this one gives. */
export function tinted({ ids, lengths, width, height }, styleOf) {
  if (image.width !== width || image.height !== height) {
    image = new ImageData(width, height);
    Object.assign(canvas, { width, height });
  }
  const [pixels, inks] = [new Uint32Array(image.data.buffer).fill(0), new Map()];
  let start = 0;
  // `above` follows one row behind, and `below` one ahead.
  const [above, below] = [-width, width].map((offset) => ({ offset, run: 0, start: 0 }));
  ids.forEach((id, run) => {
    const end = start + lengths[run];
    if (id) {
      if (!inks.has(id)) inks.set(id, inksOf(styleOf(id)));
      const { fill, edge } = inks.get(id);
      pixels.fill(fill, start, end);
      pixels[start] = pixels[end - 1] = edge;
      for (const other of [above, below]) {
        // Where the next row has another id, this one has its edge.
        for (; other.start < end + other.offset && other.run < ids.length; other.start += lengths[other.run++]) {
          const [from, to] = [other.start - other.offset, other.start + lengths[other.run] - other.offset];
          if (ids[other.run] !== id && to > start) pixels.fill(edge, Math.max(from, start), Math.min(to, end));
          if (to > end) break;
        }
      }
    }
    start = end;
  });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}
