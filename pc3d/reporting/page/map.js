// The map: crowns over a basemap, on a canvas.

const MAX_SCALE = 150; // pixels per metre
const SELECTION_SCALE = 6; // pixels per metre, at least, for a tree that is selected in the table
const MIN_EDGE_SCALE = 2.5; // pixels per metre from which filled crowns get a dark edge
const MAX_OUTLINES = 20000; // in view; if there are more, they are too small to tell from dots
const MIN_OUTLINE_SIZE = 2.5; // pixels; a smaller crown is drawn as a square dot
const FIT_SHARE = 0.97; // of the map that the trees fill when all are shown
const PICK_TOLERANCE = 8; // pixels by which a click may miss a crown
const MIN_SCALE_BAR = 60; // pixels
const FAST_PAINT_MS = 20; // a map that is painted faster than this is repainted for every frame
const REPAINT_DELAY_MS = 150; // a slower map is repainted once it has been still for this long

/** The part of the map in view: its centre in metres, its pixels per metre and its pixel size. */
class Viewport {
  constructor(width, height) {
    Object.assign(this, { x: 0, y: 0, scale: 1, width, height });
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
  drawImage(context, image, [west, south, east, north]) {
    const [left, top] = this.toPixels(west, north);
    context.drawImage(image, left, top, (east - west) * this.scale, (north - south) * this.scale);
  }
}

/** The interactive map. It calls `onSelect` with the row of a crown that the reader clicks. */
class CrownMap {
  constructor(canvas, data, onSelect) {
    Object.assign(this, { canvas, data, onSelect, selectedRow: -1, style: {} });
    this.crowns = new Crowns(data);
    this.bounds = this.findBounds();
    // Painting can be slow, so the map is painted into a buffer that moves with a drag or a zoom.
    this.buffer = { canvas: element("canvas"), box: null, milliseconds: 0 };
    this.viewport = new Viewport(canvas.clientWidth, canvas.clientHeight);
    this.fit();
    new ResizeObserver(() => this.resize()).observe(canvas);
    listenForGestures(canvas, this);
  }

  /** Returns the box around all crowns. Without crowns, it is the box of the basemap. */
  findBounds() {
    const box = [Infinity, Infinity, -Infinity, -Infinity];
    this.crowns.radius.forEach((radius, row) => {
      const x = this.crowns.x[row], y = this.crowns.y[row];
      if (Number.isNaN(x + y)) return;
      box[0] = Math.min(box[0], x - radius);
      box[1] = Math.min(box[1], y - radius);
      box[2] = Math.max(box[2], x + radius);
      box[3] = Math.max(box[3], y + radius);
    });
    if (box[0] < Infinity) return box;
    return this.data.basemaps[0]?.box ?? [0, 0, 100, 100];
  }

  /** The scale at which all crowns are in view. */
  get fitScale() {
    const [west, south, east, north] = this.bounds;
    const { width, height } = this.viewport;
    const scale = FIT_SHARE * Math.min(width / (east - west), height / (north - south));
    return Math.min(scale, MAX_SCALE) || 1;
  }

  fit() {
    const [west, south, east, north] = this.bounds;
    this.moveTo((west + east) / 2, (south + north) / 2, this.fitScale);
  }

  resize() {
    const { clientWidth: width, clientHeight: height } = this.canvas;
    const isUnchanged = width === this.viewport.width && height === this.viewport.height;
    if (isUnchanged || !width || matchMedia("print").matches) return;
    const wasFitted = this.viewport.scale === this.fitScale;
    Object.assign(this.viewport, { width, height });
    if (wasFitted) this.fit();
    this.paint();
  }

  pan(right, down) {
    const { x, y, scale } = this.viewport;
    this.moveTo(x - right / scale, y + down / scale, scale);
  }

  /** Zooms by a factor, and keeps the place under one pixel where it is. */
  zoom(factor, left = this.viewport.width / 2, top = this.viewport.height / 2) {
    const { viewport } = this;
    const [x, y] = viewport.toMetres(left, top);
    const scale = clamp(viewport.scale * factor, this.fitScale / 2, MAX_SCALE);
    const ratio = viewport.scale / scale;
    this.moveTo(x + (viewport.x - x) * ratio, y + (viewport.y - y) * ratio, scale);
  }

  moveTo(x, y, scale) {
    const [west, south, east, north] = this.bounds;
    Object.assign(this.viewport, { x: clamp(x, west, east), y: clamp(y, south, north), scale });
    if (!this.buffer.box) return;
    clearTimeout(this.timer);
    cancelAnimationFrame(this.frame);
    const isFast = this.buffer.milliseconds < FAST_PAINT_MS;
    this.frame = requestAnimationFrame(() => (isFast ? this.paint() : this.show()));
    if (!isFast) this.timer = setTimeout(() => this.paint(), REPAINT_DELAY_MS);
  }

  /** Highlights the crowns of a row. */
  select(row) {
    this.selectedRow = row;
    this.show();
  }

  /** Brings the crown of a row into view, large enough to see. */
  centreOn(row) {
    const scale = Math.max(this.viewport.scale, SELECTION_SCALE);
    this.moveTo(this.crowns.x[row], this.crowns.y[row], scale);
  }

  /** Selects the smallest crown under a pixel, or else the nearest crown within a few pixels. */
  pick(left, top) {
    const { crowns, viewport } = this;
    const [x, y] = viewport.toMetres(left, top);
    const tolerance = PICK_TOLERANCE / viewport.scale;
    const nearby = crowns.rowsWithin([x - tolerance, y - tolerance, x + tolerance, y + tolerance]);
    const context = element("canvas").getContext("2d");
    const hits = nearby.filter((row) => {
      context.beginPath();
      crowns.trace(context, viewport, row);
      return context.isPointInPath(left, top);
    });
    const distance = (row) => Math.hypot(crowns.x[row] - x, crowns.y[row] - y);
    hits.sort((a, b) => crowns.radius[a] - crowns.radius[b]);
    nearby.sort((a, b) => distance(a) - distance(b));
    const picked = hits[0] ?? nearby.find((row) => distance(row) < tolerance + crowns.radius[row]);
    if (picked !== undefined) this.onSelect(picked);
  }

  /** `style` has a `colourScheme`, a `basemap` or none, and a `crownStyle`. */
  setStyle(style) {
    this.style = style;
    this.paint();
  }

  /** Paints the basemap and the crowns into the buffer, and shows the buffer. */
  paint() {
    const started = performance.now();
    const { colourScheme, basemap, crownStyle } = this.style;
    const context = this.clear(this.buffer.canvas);
    if (basemap) this.viewport.drawImage(context, basemap.image, basemap.box);
    if (crownStyle !== "hidden") this.paintCrowns(context);
    if (colourScheme.name === "outcome") this.paintMissedTrees(context);
    this.buffer.box = this.viewport.box;
    this.show();
    this.buffer.milliseconds = performance.now() - started;
  }

  paintCrowns(context) {
    const { crowns, viewport } = this;
    const { indices, colours } = this.style.colourScheme;
    const rows = crowns.rowsWithin(viewport.box);
    const isFilled = this.style.crownStyle === "filled";
    const hasEdges = viewport.scale > MIN_EDGE_SCALE;
    const fillOpacity = hasEdges ? 0.72 : 0.9;
    context.lineJoin = "round";
    context.lineWidth = isFilled ? 0.7 : Math.min(1.8, viewport.scale / MIN_EDGE_SCALE);
    context.strokeStyle = "#14201a";
    context.globalAlpha = isFilled ? fillOpacity : 1;
    for (const row of rows) {
      const colour = colours[indices[row]];
      // This is the side of a square that has the same area as the crown.
      const size = Math.max(Math.sqrt(Math.PI) * crowns.radius[row] * viewport.scale, 1);
      if (size < MIN_OUTLINE_SIZE || rows.length > MAX_OUTLINES) {
        const [left, top] = viewport.toPixels(crowns.x[row], crowns.y[row]);
        const dotSize = isFilled ? size : 1;
        context.fillStyle = colour;
        context.fillRect(left - dotSize / 2, top - dotSize / 2, dotSize, dotSize);
        continue;
      }
      context.beginPath();
      crowns.trace(context, viewport, row);
      context[isFilled ? "fillStyle" : "strokeStyle"] = colour;
      if (isFilled) context.fill();
      if (hasEdges || !isFilled) context.stroke();
    }
    context.globalAlpha = 1;
  }

  /** Paints a dot for each reference tree that pc3d did not find. */
  paintMissedTrees(context) {
    const { missed } = this.data;
    const radius = clamp(0.6 * this.viewport.scale, 1.5, 6); // 0.6 m, but 1.5 to 6 pixels
    Object.assign(context, { fillStyle: missed.colour, strokeStyle: "#fff", lineWidth: radius / 4 });
    missed.x.forEach((x, index) => {
      const [left, top] = this.viewport.toPixels(x, missed.y[index]);
      context.beginPath();
      context.arc(left, top, radius, 0, 2 * Math.PI);
      context.fill();
      context.stroke();
    });
  }

  /** Copies the buffer to the screen, and adds the selection and the scale bar. */
  show() {
    const { viewport, selectedRow } = this;
    const context = this.clear(this.canvas);
    viewport.drawImage(context, this.buffer.canvas, this.buffer.box);
    context.lineJoin = "round";
    this.data.treeSets.forEach((_, set) => {
      if (selectedRow < 0 || !this.crowns.hasTree(set, selectedRow)) return;
      context.beginPath();
      this.crowns.trace(context, viewport, selectedRow, set);
      Object.assign(context, { strokeStyle: "#111", lineWidth: 5 }).stroke();
      Object.assign(context, { strokeStyle: set ? "#ffa53d" : "#fff", lineWidth: 2.5 }).stroke();
    });
    const metres = roundStep(MIN_SCALE_BAR / viewport.scale);
    const bar = byId("scale");
    bar.textContent = metres < 1000 ? `${metres} m` : `${metres / 1000} km`;
    // The width is a share of the map's width, so it stays true when the map is shrunk onto paper.
    bar.style.width = `${(100 * metres * viewport.scale) / viewport.width}cqw`;
  }

  /** Clears a canvas, sizes it for the screen's resolution, and returns its context. */
  clear(canvas) {
    const ratio = Math.min(devicePixelRatio, 2);
    canvas.width = Math.max(this.viewport.width * ratio, 1);
    canvas.height = Math.max(this.viewport.height * ratio, 1);
    const context = canvas.getContext("2d");
    context.scale(ratio, ratio);
    return context;
  }
}
