// Building and finding elements. Text is only ever set as text, never as markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function iconButton(icon, onclick) {
  const [svg, use] = ["svg", "use"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  use.setAttribute("href", `#i-${icon}`);
  svg.append(use);
  return element("button", { onclick }, svg);
}

export const setIcon = (button, icon) => setAttribute(button.querySelector("use"), "href", `#i-${icon}`);

export function setLabel(target, label) {
  for (const name of ["title", "aria-label"]) setAttribute(target, name, label);
}

export function setAttribute(target, name, value) {
  if (target.getAttribute(name) !== String(value)) target.setAttribute(name, value);
}

/** One child for each key, in order. A child lasts as long as its key, and so does the focus or a click on it. */
export function keepChildren(container, keys, make) {
  const old = new Map([...container.children].map((child) => [child.key, child]));
  for (const [key, child] of old) if (!keys.includes(key)) child.remove();
  return keys.map((key, place) => {
    const child = old.get(key) ?? Object.assign(make(key), { key });
    if (container.children[place] !== child) container.insertBefore(child, container.children[place] ?? null);
    return child;
  });
}

/** Leaves an unchanged text alone, so that a screen reader does not repeat it. */
export function setText(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

/** A canvas's context, cleared, at the screen's density and in CSS pixels. */
export function freshContext(canvas) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((side) => Math.round(side * devicePixelRatio));
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  const context = canvas.getContext("2d");
  context.reset();
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}

/** Calls `paint` at most once before the screen's next refresh. */
export function oncePerRefresh(paint) {
  let waiting = false;
  return () => {
    if (waiting) return;
    waiting = true;
    requestAnimationFrame(() => {
      waiting = false;
      paint();
    });
  };
}

/** Calls that come while `task` runs lead to one more run after it. Each gives a promise of the end of them all. */
export function oneAtATime(task) {
  let [running, again] = [null, false];
  const run = async () => {
    do {
      again = false;
      await task();
    } while (again);
  };
  return () => {
    again = true;
    return (running ??= run().finally(() => (running = null)));
  };
}

export function onResize(target, callback, signal) {
  const observer = new ResizeObserver(callback);
  observer.observe(target);
  signal.addEventListener("abort", () => observer.disconnect());
}

/** A function that adds listeners which last until `signal`. */
export const listener = (signal) => (target, type, handle) =>
  target.addEventListener(type, handle, { signal, passive: false });

export const control = (action) => document.querySelector(`[data-action="${action}"]`);
export const clamp = (value, least, most) => Math.min(Math.max(value, least), most);
export const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

export function duration(seconds) {
  const whole = Math.floor(seconds);
  return whole < 60 ? `${whole} s` : `${Math.floor(whole / 60)} min ${String(whole % 60).padStart(2, "0")} s`;
}
