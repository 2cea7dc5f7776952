// The crown that stands for each row on the map, in metres.

class Crowns {
  constructor(data) {
    this.data = data;
    this.starts = data.sides.map((side) => side.outlines && startsOf(side.outlines.counts));
    this.diameters = data.sides.map((_, at) => findColumn(data, "crown_diameter_m", at)?.values);
    this.side = new Uint8Array(data.count);
    this.x = new Float64Array(data.count);
    this.y = new Float64Array(data.count);
    this.radius = new Float32Array(data.count);
    this.reach = new Float32Array(data.count);
    this.low = new Uint8Array(data.count);
    const outcome = findColumn(data, "outcome", null);
    const layers = data.sides.map((_, at) => findColumn(data, "layer", at));
    for (let row = 0; row < data.count; row++) {
      // The rows of a split tree share its first crown, and differ in their second.
      const isSplit = outcome && cellText(outcome, row) === "split" && this.has(1, row);
      const side = data.sides.length > 1 && (isSplit || !this.has(0, row)) ? 1 : 0;
      this.side[row] = side;
      this.x[row] = data.sides[side].x[row];
      this.y[row] = data.sides[side].y[row];
      this.radius[row] = this.radiusOf(side, row);
      this.reach[row] = this.reachOf(side, row);
      this.low[row] = layers[side] && cellText(layers[side], row) === "understory";
    }
  }

  has(side, row) {
    return !Number.isNaN(this.data.sides[side].x[row]);
  }

  radiusOf(side, row) {
    return this.diameters[side]?.[row] / 2 || 1;
  }

  /** The range of its corners among the side's outlines. It is empty for a circle. */
  corners(side, row) {
    const place = this.data.sides[side].places[row];
    const starts = this.starts[side];
    return starts && place >= 0 ? [starts[place], starts[place + 1]] : [0, 0];
  }

  reachOf(side, row) {
    const [from, to] = this.corners(side, row);
    const outlines = this.data.sides[side].outlines;
    let reach = this.radiusOf(side, row);
    for (let at = from; at < to; at++) {
      reach = Math.max(reach, Math.abs(outlines.x[at]), Math.abs(outlines.y[at]));
    }
    return reach;
  }

  /** Adds a crown to `path`, in the pixels of `view`. */
  trace(path, view, row, side = this.side[row]) {
    const { x, y, outlines } = this.data.sides[side];
    const [left, top] = view.toPixels(x[row], y[row]);
    const [from, to] = this.corners(side, row);
    if (from === to) {
      path.arc(left, top, this.radiusOf(side, row) * view.scale, 0, 2 * Math.PI);
      return;
    }
    for (let at = from; at < to; at++) {
      path.lineTo(left + outlines.x[at] * view.scale, top - outlines.y[at] * view.scale);
    }
    path.closePath();
  }

  /** The rows whose crowns may reach into a box, with the understory last. */
  within([west, south, east, north]) {
    const layers = [[], []];
    for (let row = 0; row < this.x.length; row++) {
      const x = this.x[row], y = this.y[row], reach = this.reach[row];
      if (x + reach >= west && x - reach <= east && y + reach >= south && y - reach <= north) {
        layers[this.low[row]].push(row);
      }
    }
    return layers[0].concat(layers[1]);
  }
}
