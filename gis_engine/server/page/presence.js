// Each second, asks what others have changed. While someone is here, it also says where they are working.

import { listener } from "./dom.js";

const AWAY_AFTER_MS = 20_000;

/** `focus()` gives what the server is told. */
export function keepInTouch(work, player, focus, signal) {
  const listen = listener(signal);
  let [lastInput, asking] = [performance.now(), false];
  for (const type of ["pointermove", "pointerdown", "keydown"])
    listen(window, type, () => (lastInput = performance.now()));

  const ask = async () => {
    if (document.hidden || asking) return;
    const present = performance.now() - lastInput < AWAY_AFTER_MS || work.round || player.playing;
    // The address keeps the place, unless it has just been changed to lead elsewhere.
    const here = `#video=${work.state.id}`;
    if (location.hash.startsWith(here)) history.replaceState(null, "", `${here}&frame=${player.frame}`);
    asking = true;
    await work.check(present && focus());
    asking = false;
  };
  const clock = setInterval(ask, 1000);
  listen(document, "visibilitychange", ask);
  signal.addEventListener("abort", () => clearInterval(clock));
}
