// The panel beside the map. It shows the trees of the selected row from the side, and their values.

const SET_COLOURS = ["#24694a", "#d9730d"];
// A point of a side view is stored as two bytes. tree_shapes.py has the same two numbers.
const EAST_STEPS = 63;
const DOWN_STEPS = 255;
const PROFILE_MARGIN = { left: 36, top: 12, bottom: 22 }; // pixels, for the labels
const MAX_GRID_LINES = 7;

class DetailPanel {
  constructor(panel, data) {
    Object.assign(this, { panel, data });
    this.offsets = data.treeSets.map(({ sideViews }) => sideViews && groupOffsets(sideViews.counts));
  }

  show(row) {
    const { data } = this;
    const outcome = findColumn(data, "outcome", null);
    const title =
      data.treeSets.length > 1
        ? cellText(outcome, row).replace(/^./, (letter) => letter.toUpperCase())
        : `Tree ${cellValue(data, "tree_id", 0, row)}`;
    const canvas = element("canvas", { role: "img", ariaLabel: "The tree, seen from the side" });
    this.panel.replaceChildren(element("h3", {}, title), canvas, this.valueTable(row));
    drawProfiles(canvas, data.treeSets.map((_, set) => this.profile(set, row)));
  }

  /** Returns a table of a row's values, with a column for each set and the main values first. */
  valueTable(row) {
    const { treeSets } = this.data;
    const table = element("table");
    if (treeSets.length > 1) {
      const titles = ["", ...treeSets.map((treeSet) => treeSet.title)];
      table.append(element("tr", {}, ...titles.map((title) => element("th", {}, title))));
    }
    const columns = this.data.columns.filter(({ set }) => set !== null || treeSets.length === 1);
    columns.sort((a, b) => b.isMain - a.isMain);
    for (const name of new Set(columns.map((column) => column.name))) {
      const sameName = columns.filter((column) => column.name === name);
      const cells = treeSets.map((_, set) => {
        const column = sameName.find((candidate) => (candidate.set ?? 0) === set);
        const className = column?.labels ? "text" : "";
        return element("td", { className }, column ? cellText(column, row) : "");
      });
      if (cells.some((cell) => cell.textContent)) {
        const { isMain, title } = sameName[0];
        const className = isMain ? "" : "minor";
        table.append(element("tr", { className }, element("td", {}, title), ...cells));
      }
    }
    return table;
  }

  /**
   * Returns a tree's profile in metres. Each point is its distance east of the top, and its height
   * above the ground. For a tree without a height, the lowest point stands in for the ground.
   */
  profile(set, row) {
    const { x, shapeIndices, sideViews, title } = this.data.treeSets[set];
    const points = [];
    if (Number.isNaN(x[row])) return { title, isAbsent: true, top: 0, reach: 0, points };
    const value = (name) => cellValue(this.data, name, set, row);
    const height = value("height_m");
    const index = shapeIndices[row];
    if (!sideViews?.counts[index]) {
      const top = height || 0;
      const reach = value("crown_diameter_m") / 2 || top / 8;
      return { title, height, top, reach, points, crownBase: value("crown_base_m") };
    }
    const reach = sideViews.reach[index];
    const depth = sideViews.depth[index];
    const top = height || depth;
    for (let point = this.offsets[set][index]; point < this.offsets[set][index + 1]; point++) {
      const east = (sideViews.east[point] / EAST_STEPS - 1) * reach;
      points.push([east, top - (sideViews.down[point] / DOWN_STEPS) * depth]);
    }
    return { title, height, top, reach, points };
  }
}

/** Draws profiles side by side at one scale, over a grid of heights. */
function drawProfiles(canvas, profiles) {
  const { clientWidth: width, clientHeight: height } = canvas;
  const { left } = PROFILE_MARGIN;
  const ground = height - PROFILE_MARGIN.bottom;
  const plotHeight = ground - PROFILE_MARGIN.top;
  // Twice the resolution keeps the drawing sharp on paper and on dense screens.
  Object.assign(canvas, { width: 2 * width, height: 2 * height });
  const context = canvas.getContext("2d");
  context.scale(2, 2);
  const laneWidth = (width - left) / profiles.length;
  const tallest = Math.max(...profiles.map((profile) => profile.top), 2);
  const widest = Math.max(...profiles.map((profile) => profile.reach), 0.5);
  const scale = Math.min(plotHeight / tallest, (laneWidth / 2 - 4) / widest);
  const step = roundStep(plotHeight / scale / MAX_GRID_LINES);
  Object.assign(context, { font: "11px system-ui, sans-serif", textAlign: "right" });
  for (let line = 0; line * step * scale <= ground - PROFILE_MARGIN.top / 2; line++) {
    const y = Math.round(ground - line * step * scale);
    context.fillStyle = line ? "#e6e9e3" : "#8b948d";
    context.fillRect(left, y, width, 1);
    context.fillStyle = "#5f6b64";
    context.fillText(`${Number((line * step).toFixed(1))} m`, left - 4, y + 4);
  }
  profiles.forEach((profile, set) => {
    context.save();
    context.translate(left + (set + 0.5) * laneWidth, ground);
    Object.assign(context, { fillStyle: SET_COLOURS[set], textAlign: "center" });
    context.fillText(caption(profile), 0, 16, laneWidth);
    context.scale(scale, -scale);
    if (profile.points.length) drawPoints(context, profile.points, scale);
    else if (profile.top) drawSketch(context, profile);
    context.restore();
  });
}

function caption({ title, isAbsent, height, points }) {
  if (isAbsent) return `${title}: no tree`;
  if (!height) return title ? `${title}: no height` : "No height, because the terrain is unknown";
  if (title) return points.length ? title : `${title}: a sketch`;
  return points.length ? "The tree's points, seen from the south" : "A sketch from the tree's sizes";
}

/** Returns the convex hull of points that are sorted from the top down, by the monotone chain. */
function convexHull(points) {
  const flank = (sign) => {
    const chain = [];
    for (const [x, z] of points) {
      while (chain.length > 1) {
        const [[ax, az], [bx, bz]] = chain.slice(-2);
        if (sign * ((bx - ax) * (z - az) - (bz - az) * (x - ax)) > 0) break;
        chain.pop();
      }
      chain.push([x, z]);
    }
    return chain;
  };
  return [...flank(1), ...flank(-1).reverse()];
}

/** Draws points over their faint convex hull. The fewer the points, the larger each dot. */
function drawPoints(context, points, scale) {
  context.globalAlpha = 0.12;
  context.beginPath();
  for (const [x, z] of convexHull(points)) context.lineTo(x, z);
  context.fill();
  let radiusPixels = 2.4;
  if (points.length > 80) radiusPixels = 1.8;
  if (points.length > 300) radiusPixels = 1.3;
  context.globalAlpha = 0.7;
  for (const [x, z] of points) {
    context.beginPath();
    context.arc(x, z, radiusPixels / scale, 0, 2 * Math.PI);
    context.fill();
  }
}

/** Draws a trunk and a pointed crown, for a tree whose points are not in the page. */
function drawSketch(context, { top, crownBase, reach }) {
  const base = crownBase < top ? crownBase : top / 2;
  const trunkWidth = top / 75;
  const [shoulderX, shoulderZ] = [0.7 * reach, top - 0.15 * (top - base)];
  context.globalAlpha = 0.5;
  context.fillRect(-trunkWidth / 2, 0, trunkWidth, base);
  context.beginPath();
  context.moveTo(-reach, base);
  context.quadraticCurveTo(-shoulderX, shoulderZ, 0, top);
  context.quadraticCurveTo(shoulderX, shoulderZ, reach, base);
  context.fill();
}
