// Turns mouse, touch and keyboard events on the map into calls of its `pan`, `zoom` and `pick`.

const MAX_CLICK_TRAVEL = 6; // pixels; a pointer that moves further is dragging
const WHEEL_LINE = 30; // pixels, for a wheel that reports its movement in lines
const WHEEL_PER_ZOOM = 400; // pixels of scrolling that zoom by a factor of e
const PINCH_PER_ZOOM = 100; // the same for a touchpad's pinch, which arrives as Ctrl and a scroll
const KEY_PAN = 80; // pixels for each press of an arrow key
const KEY_ZOOM = 1.5; // the factor for each press of + or -

function listenForGestures(canvas, map) {
  const pointers = new Map(); // the last position of each pointer that is down
  let travel = 0;
  const positionOf = (event) => {
    const box = canvas.getBoundingClientRect();
    return [event.clientX - box.left, event.clientY - box.top];
  };

  canvas.addEventListener("pointerdown", (event) => {
    if (event.button) return;
    canvas.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, positionOf(event));
    travel = pointers.size > 1 ? Infinity : 0; // a pinch never ends as a click
  });
  canvas.addEventListener("pointermove", (event) => {
    const before = pointers.get(event.pointerId);
    if (!before) return;
    const now = positionOf(event);
    const other = [...pointers.values()].find((position) => position !== before);
    pointers.set(event.pointerId, now);
    travel += Math.hypot(now[0] - before[0], now[1] - before[1]);
    map.pan((now[0] - before[0]) / pointers.size, (now[1] - before[1]) / pointers.size);
    if (other) {
      const gap = ([left, top]) => Math.hypot(left - other[0], top - other[1]) || 1;
      map.zoom(gap(now) / gap(before), (now[0] + other[0]) / 2, (now[1] + other[1]) / 2);
    }
  });
  canvas.addEventListener("pointerup", (event) => {
    const wasDown = pointers.delete(event.pointerId);
    if (wasDown && travel < MAX_CLICK_TRAVEL) map.pick(...positionOf(event));
  });
  canvas.addEventListener("pointercancel", (event) => pointers.delete(event.pointerId));
  canvas.addEventListener("dblclick", (event) => map.zoom(2, ...positionOf(event)));
  const onWheel = (event) => {
    event.preventDefault();
    const pixels = event.deltaY * (event.deltaMode ? WHEEL_LINE : 1);
    const factor = Math.exp(-pixels / (event.ctrlKey ? PINCH_PER_ZOOM : WHEEL_PER_ZOOM));
    map.zoom(factor, ...positionOf(event));
  };
  canvas.addEventListener("wheel", onWheel, { passive: false });

  const keyActions = {
    ArrowLeft: () => map.pan(KEY_PAN, 0),
    ArrowRight: () => map.pan(-KEY_PAN, 0),
    ArrowUp: () => map.pan(0, KEY_PAN),
    ArrowDown: () => map.pan(0, -KEY_PAN),
    "+": () => map.zoom(KEY_ZOOM),
    "-": () => map.zoom(1 / KEY_ZOOM),
  };
  canvas.addEventListener("keydown", (event) => {
    if (!keyActions[event.key] || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    keyActions[event.key]();
  });
}
