// Mouse, touch and keyboard on the map, turned into calls of its `pan`, `zoom` and `pick`.

function listenForGestures(canvas, map) {
  const pointers = new Map();
  let travelled = 0;
  const placeOf = (event) => {
    const box = canvas.getBoundingClientRect();
    return [event.clientX - box.left, event.clientY - box.top];
  };

  canvas.addEventListener("pointerdown", (event) => {
    if (event.button) return;
    canvas.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, placeOf(event));
    travelled = pointers.size > 1 ? Infinity : 0;
  });
  canvas.addEventListener("pointermove", (event) => {
    const before = pointers.get(event.pointerId);
    if (!before) return;
    const now = placeOf(event);
    const other = [...pointers.values()].find((place) => place !== before);
    pointers.set(event.pointerId, now);
    travelled += Math.hypot(now[0] - before[0], now[1] - before[1]);
    map.pan((now[0] - before[0]) / pointers.size, (now[1] - before[1]) / pointers.size);
    if (other) {
      const gap = (place) => Math.hypot(place[0] - other[0], place[1] - other[1]) || 1;
      map.zoom(gap(now) / gap(before), (now[0] + other[0]) / 2, (now[1] + other[1]) / 2);
    }
  });
  canvas.addEventListener("pointerup", (event) => {
    if (pointers.delete(event.pointerId) && travelled < 6) map.pick(...placeOf(event));
  });
  canvas.addEventListener("pointercancel", (event) => pointers.delete(event.pointerId));
  canvas.addEventListener("dblclick", (event) => map.zoom(2, ...placeOf(event)));
  canvas.addEventListener(
    "wheel",
    (event) => {
      event.preventDefault();
      const pixels = event.deltaY * (event.deltaMode ? 30 : 1);
      map.zoom(Math.exp(-pixels / (event.ctrlKey ? 100 : 400)), ...placeOf(event));
    },
    { passive: false },
  );

  const keys = {
    ArrowLeft: () => map.pan(80, 0),
    ArrowRight: () => map.pan(-80, 0),
    ArrowUp: () => map.pan(0, 80),
    ArrowDown: () => map.pan(0, -80),
    "+": () => map.zoom(1.5),
    "-": () => map.zoom(1 / 1.5),
  };
  canvas.addEventListener("keydown", (event) => {
    if (!keys[event.key] || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    keys[event.key]();
  });
}
