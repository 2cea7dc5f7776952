// The map: crowns over a backdrop, on a canvas.

const MOST_OUTLINES = 20000; // in view; any more are too small to tell from dots
const MOST_SCALE = 150; // pixels a metre

/** What the map shows: its middle in metres, its pixels a metre, and its size in pixels. */
class View {
  constructor(x, y, scale, width, height) {
    Object.assign(this, { x, y, scale, width, height });
  }

  toPixels(x, y) {
    return [this.width / 2 + (x - this.x) * this.scale, this.height / 2 - (y - this.y) * this.scale];
  }

  toMetres(left, top) {
    return [this.x + (left - this.width / 2) / this.scale, this.y - (top - this.height / 2) / this.scale];
  }

  get box() {
    return [...this.toMetres(0, this.height), ...this.toMetres(this.width, 0)];
  }

  /** Draws an image that covers a box in metres. */
  lay(pen, image, [west, south, east, north]) {
    const size = [(east - west) * this.scale, (north - south) * this.scale];
    pen.drawImage(image, ...this.toPixels(west, north), ...size);
  }
}

class CrownMap {
  constructor(canvas, data, onPick) {
    Object.assign(this, { canvas, data, onPick, chosen: -1, style: {} });
    this.crowns = new Crowns(data);
    this.bounds = this.findBounds();
    // While the map moves, the last painting is moved with it, since a new one can be slow.
    this.painting = { canvas: element("canvas"), box: null, milliseconds: 0 };
    this.view = new View(0, 0, 1, canvas.clientWidth, canvas.clientHeight);
    this.fit();
    new ResizeObserver(() => this.resize()).observe(canvas);
    listenForGestures(canvas, this);
  }

  findBounds() {
    const box = [Infinity, Infinity, -Infinity, -Infinity];
    const add = (x, y, reach) => {
      if (Number.isNaN(x + y)) return;
      box[0] = Math.min(box[0], x - reach);
      box[1] = Math.min(box[1], y - reach);
      box[2] = Math.max(box[2], x + reach);
      box[3] = Math.max(box[3], y + reach);
    };
    this.crowns.x.forEach((x, row) => add(x, this.crowns.y[row], this.crowns.radius[row]));
    if (box[0] < Infinity) return box;
    return this.data.backdrops[0]?.box ?? [0, 0, 100, 100];
  }

  get wholeScale() {
    const [west, south, east, north] = this.bounds;
    const scales = [this.view.width / (east - west), this.view.height / (north - south)];
    return Math.min(0.97 * Math.min(...scales), MOST_SCALE) || 1;
  }

  fit() {
    const [west, south, east, north] = this.bounds;
    this.moveTo((west + east) / 2, (south + north) / 2, this.wholeScale);
  }

  resize() {
    const { clientWidth: width, clientHeight: height } = this.canvas;
    const isSame = width === this.view.width && height === this.view.height;
    if (isSame || !width || matchMedia("print").matches) return;
    const wasWhole = this.view.scale === this.wholeScale;
    Object.assign(this.view, { width, height });
    if (wasWhole) this.fit();
    this.paint();
  }

  pan(right, down) {
    const { x, y, scale } = this.view;
    this.moveTo(x - right / scale, y + down / scale, scale);
  }

  zoom(factor, left = this.view.width / 2, top = this.view.height / 2) {
    const [x, y] = this.view.toMetres(left, top);
    const scale = Math.min(Math.max(this.view.scale * factor, this.wholeScale / 2), MOST_SCALE);
    const kept = this.view.scale / scale;
    this.moveTo(x + (this.view.x - x) * kept, y + (this.view.y - y) * kept, scale);
  }

  moveTo(x, y, scale) {
    const [west, south, east, north] = this.bounds;
    this.view.x = Math.min(Math.max(x, west), east);
    this.view.y = Math.min(Math.max(y, south), north);
    this.view.scale = scale;
    if (!this.painting.box) return;
    clearTimeout(this.timer);
    cancelAnimationFrame(this.frame);
    const isQuick = this.painting.milliseconds < 20;
    this.frame = requestAnimationFrame(() => (isQuick ? this.paint() : this.show()));
    if (!isQuick) this.timer = setTimeout(() => this.paint(), 150);
  }

  /** Marks a row. If `goThere`, it is brought into view, large enough to see. */
  choose(row, goThere) {
    this.chosen = row;
    if (goThere) this.moveTo(this.crowns.x[row], this.crowns.y[row], Math.max(this.view.scale, 6));
    this.show();
  }

  /** Picks the smallest crown under a pixel, or else the nearest that is within a few pixels. */
  pick(left, top) {
    const { crowns, view } = this;
    const [x, y] = view.toMetres(left, top);
    const slack = 8 / view.scale;
    const near = crowns.within([x - slack, y - slack, x + slack, y + slack]);
    const pen = element("canvas").getContext("2d");
    const under = near.filter((row) => {
      pen.beginPath();
      crowns.trace(pen, view, row);
      return pen.isPointInPath(left, top);
    });
    const away = (row) => Math.hypot(crowns.x[row] - x, crowns.y[row] - y);
    under.sort((one, other) => crowns.radius[one] - crowns.radius[other]);
    near.sort((one, other) => away(one) - away(other));
    const row = under[0] ?? near.find((one) => away(one) < slack + crowns.radius[one]);
    if (row !== undefined) this.onPick(row);
  }

  /** `style` has a colouring, a backdrop or none, and how crowns are drawn. */
  restyle(style) {
    this.style = style;
    this.paint();
  }

  paint() {
    const started = performance.now();
    const { colouring, backdrop, crowns } = this.style;
    const pen = this.cleared(this.painting.canvas);
    if (backdrop) this.view.lay(pen, backdrop.image, backdrop.box);
    if (crowns !== "hidden") this.paintCrowns(pen);
    if (colouring.name === "outcome") this.paintMissed(pen);
    this.painting.box = this.view.box;
    this.show();
    this.painting.milliseconds = performance.now() - started;
  }

  paintCrowns(pen) {
    const { crowns, view } = this;
    const { codes, colours } = this.style.colouring;
    const rows = crowns.within(view.box);
    const isFilled = this.style.crowns === "filled";
    const hasEdges = view.scale > 2.5;
    pen.lineJoin = "round";
    pen.lineWidth = isFilled ? 0.7 : Math.min(1.8, view.scale / 2.5);
    pen.strokeStyle = "#14201a";
    pen.globalAlpha = isFilled ? (hasEdges ? 0.72 : 0.9) : 1;
    for (const row of rows) {
      const colour = colours[codes[row]];
      const side = Math.max(1.77 * crowns.radius[row] * view.scale, 1); // of a square as large
      if (side < 2.5 || rows.length > MOST_OUTLINES) {
        const [left, top] = view.toPixels(crowns.x[row], crowns.y[row]);
        const shown = isFilled ? side : 1;
        pen.fillStyle = colour;
        pen.fillRect(left - shown / 2, top - shown / 2, shown, shown);
        continue;
      }
      pen.beginPath();
      crowns.trace(pen, view, row);
      pen[isFilled ? "fillStyle" : "strokeStyle"] = colour;
      if (isFilled) pen.fill();
      if (hasEdges || !isFilled) pen.stroke();
    }
    pen.globalAlpha = 1;
  }

  paintMissed(pen) {
    const { missed, palette } = this.data;
    const radius = Math.min(Math.max(0.6 * this.view.scale, 1.5), 6);
    Object.assign(pen, { fillStyle: palette.red, strokeStyle: "#fff", lineWidth: radius / 4 });
    missed.x.forEach((x, at) => {
      pen.beginPath();
      pen.arc(...this.view.toPixels(x, missed.y[at]), radius, 0, 2 * Math.PI);
      pen.fill();
      pen.stroke();
    });
  }

  show() {
    const pen = this.cleared(this.canvas);
    this.view.lay(pen, this.painting.canvas, this.painting.box);
    pen.lineJoin = "round";
    this.data.sides.forEach((_, side) => {
      if (this.chosen < 0 || !this.crowns.has(side, this.chosen)) return;
      pen.beginPath();
      this.crowns.trace(pen, this.view, this.chosen, side);
      Object.assign(pen, { strokeStyle: "#111", lineWidth: 5 }).stroke();
      Object.assign(pen, { strokeStyle: side ? "#ffa53d" : "#fff", lineWidth: 2.5 }).stroke();
    });
    const metres = roundStep(60 / this.view.scale);
    const bar = byId("scale");
    bar.textContent = metres < 1000 ? `${metres} m` : `${metres / 1000} km`;
    // As a share of the map, so that it stays true when the map is shrunk onto paper.
    bar.style.width = `${(100 * metres * this.view.scale) / this.view.width}cqw`;
  }

  cleared(canvas) {
    const ratio = Math.min(devicePixelRatio, 2);
    canvas.width = Math.max(this.view.width * ratio, 1);
    canvas.height = Math.max(this.view.height * ratio, 1);
    const pen = canvas.getContext("2d");
    pen.scale(ratio, ratio);
    return pen;
  }
}
