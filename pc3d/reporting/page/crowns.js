// The geometry of the crowns on the map. All lengths are in metres.

const DEFAULT_RADIUS = 1; // metres, for a tree without a crown diameter

/** The crown that stands for each row of the table. */
class Crowns {
  constructor(data) {
    const { treeSets, rowCount } = data;
    this.treeSets = treeSets;
    this.offsets = treeSets.map(({ outlines }) => outlines && groupOffsets(outlines.counts));
    this.diameters = treeSets.map((_, set) => findColumn(data, "crown_diameter_m", set)?.values);
    this.shownSet = new Uint8Array(rowCount);
    this.x = new Float64Array(rowCount);
    this.y = new Float64Array(rowCount);
    this.radius = new Float32Array(rowCount);
    this.reach = new Float32Array(rowCount);
    this.isUnderstory = new Uint8Array(rowCount);
    const outcome = findColumn(data, "outcome", null);
    const layers = treeSets.map((_, set) => findColumn(data, "layer", set));
    for (let row = 0; row < rowCount; row++) {
      // The rows of a split tree share their first crown, so each row shows its second crown.
      const isSplit = outcome && cellText(outcome, row) === "split" && this.hasTree(1, row);
      const set = treeSets.length > 1 && (isSplit || !this.hasTree(0, row)) ? 1 : 0;
      this.shownSet[row] = set;
      this.x[row] = treeSets[set].x[row];
      this.y[row] = treeSets[set].y[row];
      this.radius[row] = this.radiusOf(set, row);
      this.reach[row] = this.reachOf(set, row);
      this.isUnderstory[row] = layers[set] && cellText(layers[set], row) === "understory";
    }
  }

  hasTree(set, row) {
    return !Number.isNaN(this.treeSets[set].x[row]);
  }

  radiusOf(set, row) {
    return this.diameters[set]?.[row] / 2 || DEFAULT_RADIUS;
  }

  /** Returns the range of a crown's vertices in the set's outlines. It is empty for a circle. */
  vertexRange(set, row) {
    const index = this.treeSets[set].shapeIndices[row];
    const offsets = this.offsets[set];
    return offsets && index >= 0 ? [offsets[index], offsets[index + 1]] : [0, 0];
  }

  /** Returns how far a crown extends from its top along x or y. */
  reachOf(set, row) {
    const [start, end] = this.vertexRange(set, row);
    const { outlines } = this.treeSets[set];
    let reach = this.radiusOf(set, row);
    for (let vertex = start; vertex < end; vertex++) {
      reach = Math.max(reach, Math.abs(outlines.x[vertex]), Math.abs(outlines.y[vertex]));
    }
    return reach;
  }

  /** Adds a crown to `path`, in the pixels of `viewport`. */
  trace(path, viewport, row, set = this.shownSet[row]) {
    const { x, y, outlines } = this.treeSets[set];
    const { scale } = viewport;
    const [left, top] = viewport.toPixels(x[row], y[row]);
    const [start, end] = this.vertexRange(set, row);
    if (start === end) {
      path.arc(left, top, this.radiusOf(set, row) * scale, 0, 2 * Math.PI);
      return;
    }
    for (let vertex = start; vertex < end; vertex++) {
      path.lineTo(left + outlines.x[vertex] * scale, top - outlines.y[vertex] * scale);
    }
    path.closePath();
  }

  /** Returns the rows whose crowns may reach into a box. The understory is last, to lie on top. */
  rowsWithin([west, south, east, north]) {
    const canopy = [];
    const understory = [];
    for (let row = 0; row < this.x.length; row++) {
      const x = this.x[row], y = this.y[row], reach = this.reach[row];
      if (x + reach >= west && x - reach <= east && y + reach >= south && y - reach <= north) {
        (this.isUnderstory[row] ? understory : canopy).push(row);
      }
    }
    return canopy.concat(understory);
  }
}
