// Several frames' pictures and masks from one request, for playing and scrubbing.

import { query, request } from "./api.js";

/** For each frame from `start`: { jpeg, runs }. The first is null if the frame will not decode. */
export async function fetchScenes(path, start, count, shrink) {
  const bytes = await (await request("GET", `${path}/scenes?${query({ start, count, shrink })}`)).arrayBuffer();
  let place = 0;
  const take = (length) => bytes.slice(place, (place += length));
  return Array.from({ length: count }, () => {
    const [runCount, jpegLength] = new Uint32Array(take(8));
    const runs = { ids: new Uint32Array(take(4 * runCount)), lengths: new Uint32Array(take(4 * runCount)) };
    return { runs, jpeg: jpegLength ? new Blob([take(jpegLength)], { type: "image/jpeg" }) : null };
  });
}
