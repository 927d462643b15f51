// The controls and texts in `root` that overlap or are cut off. A list may scroll, and a name be shortened.
(root) => {
  const parts =
    "button, .button, input:not([type=file]), canvas, p, h1, h2, kbd, small, .legend > span, #suggestions button > *";
  const names = "h1, strong, .step small";
  const boxOf = (each) => {
    const [box, list] = [each, each.closest("#objects, #lanes") ?? each].map((one) => one.getBoundingClientRect());
    return {
      left: box.left,
      right: box.right,
      top: Math.max(box.top, list.top),
      bottom: Math.min(box.bottom, list.bottom),
    };
  };
  const shown = [...root.querySelectorAll(parts)].filter((each) => each.checkVisibility() && each.id !== "ink");
  const boxes = shown.map((each) => [each, boxOf(each)]).filter(([, box]) => box.bottom > box.top);
  const [faults, name] = [[], (each) => each.outerHTML.slice(0, 80)];
  for (const each of [root, root.querySelector("aside"), document.documentElement]) {
    if (each?.scrollHeight > each?.clientHeight) faults.push(`${name(each)} scrolls`);
  }
  for (const [a, x] of boxes) {
    if (x.left < 0 || x.top < 0 || x.right > innerWidth || x.bottom > innerHeight) faults.push(`${name(a)} is outside`);
    if (a.clientWidth && a.scrollWidth > a.clientWidth + 1 && !a.matches(names)) faults.push(`${name(a)} is cut`);
    for (const [b, y] of boxes) {
      const width = Math.min(x.right, y.right) - Math.max(x.left, y.left);
      const height = Math.min(x.bottom, y.bottom) - Math.max(x.top, y.top);
      if (Math.min(width, height) > 1 && !a.contains(b) && !b.contains(a)) faults.push(`${name(a)} is over ${name(b)}`);
    }
  }
  return faults;
};
