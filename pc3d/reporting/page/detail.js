// The chosen row: its trees from the side, and all their values.

const SIDE_COLOURS = ["#24694a", "#d9730d"];

class Detail {
  constructor(panel, data) {
    Object.assign(this, { panel, data });
    this.starts = data.sides.map((side) => side.views && startsOf(side.views.counts));
  }

  show(row) {
    const { data } = this;
    const outcome = findColumn(data, "outcome", null);
    const title =
      data.sides.length > 1
        ? cellText(outcome, row).replace(/^./, (first) => first.toUpperCase())
        : `Tree ${valueAt(data, "tree_id", 0, row)}`;
    const canvas = element("canvas", { role: "img", ariaLabel: "The tree from the side" });
    this.panel.replaceChildren(element("h3", {}, title), canvas, this.values(row));
    this.draw(canvas, data.sides.map((_, side) => this.tree(side, row)));
  }

  values(row) {
    const { columns, sides } = this.data;
    const table = element("table");
    if (sides.length > 1) {
      const titles = ["", ...sides.map((side) => side.title)];
      table.append(element("tr", {}, ...titles.map((title) => element("th", {}, title))));
    }
    const own = columns.filter((column) => column.side !== null || sides.length === 1);
    own.sort((one, other) => other.main - one.main);
    for (const name of new Set(own.map((column) => column.name))) {
      const named = own.filter((column) => column.name === name);
      const cells = sides.map((_, side) => {
        const column = named.find((one) => (one.side ?? 0) === side);
        const className = column?.labels ? "text" : "";
        return element("td", { className }, column ? cellText(column, row) : "");
      });
      if (cells.some((cell) => cell.textContent)) {
        const className = named[0].main ? "" : "minor";
        table.append(element("tr", { className }, element("td", {}, named[0].title), ...cells));
      }
    }
    return table;
  }

  /** In metres. Dots are east of the top, and above the ground or else the lowest of them. */
  tree(side, row) {
    const { x, places, views, title } = this.data.sides[side];
    if (Number.isNaN(x[row])) return { title, absent: true, top: 0, reach: 0 };
    const value = (name) => valueAt(this.data, name, side, row);
    const [height, place, dots] = [value("height_m"), places[row], []];
    const hasDots = views && views.counts[place] > 0;
    const top = height || (hasDots ? views.depth[place] : 0);
    if (hasDots) {
      for (let at = this.starts[side][place]; at < this.starts[side][place + 1]; at++) {
        const across = (views.across[at] / 63 - 1) * views.reach[place];
        dots.push([across, top - (views.down[at] / 255) * views.depth[place]]);
      }
    }
    const reach = hasDots ? views.reach[place] : value("crown_diameter_m") / 2 || top / 8;
    return { title, height, top, reach, dots, base: value("crown_base_m") };
  }

  draw(canvas, trees) {
    const [width, height, left, head] = [canvas.clientWidth, canvas.clientHeight, 36, 12];
    const floor = height - 22;
    Object.assign(canvas, { width: 2 * width, height: 2 * height });
    const pen = canvas.getContext("2d");
    pen.scale(2, 2);
    const lane = (width - left) / trees.length;
    const tallest = Math.max(...trees.map((tree) => tree.top), 2);
    const widest = Math.max(...trees.map((tree) => tree.reach), 0.5);
    const scale = Math.min((floor - head) / tallest, (lane / 2 - 4) / widest);
    const step = roundStep((floor - head) / scale / 7);
    Object.assign(pen, { font: "11px system-ui, sans-serif", textAlign: "right" });
    for (let count = 0; count * step * scale <= floor - 6; count++) {
      const y = Math.round(floor - count * step * scale);
      pen.fillStyle = count ? "#e6e9e3" : "#8b948d";
      pen.fillRect(left, y, width, 1);
      pen.fillStyle = "#5f6b64";
      pen.fillText(`${+(count * step).toFixed(1)} m`, left - 4, y + 4);
    }
    trees.forEach((tree, side) => {
      pen.save();
      pen.translate(left + (side + 0.5) * lane, floor);
      Object.assign(pen, { fillStyle: SIDE_COLOURS[side], textAlign: "center" });
      pen.fillText(caption(tree), 0, 16, lane);
      pen.scale(scale, -scale);
      if (tree.dots?.length) drawDots(pen, tree.dots, scale);
      else if (tree.top) drawSketch(pen, tree);
      pen.restore();
    });
  }
}

function caption({ title, absent, height, dots }) {
  if (absent) return `${title}: none`;
  if (!height) return title ? `${title}: no height` : "No ground was seen, so it has no height";
  if (title) return dots.length ? title : `${title}: a sketch`;
  return dots.length ? "Its points, seen from the south" : "A sketch from its sizes";
}

/** The outline of dots that run from the top down, as if wrapped in a cloth. */
function drawEnvelope(pen, dots) {
  const flank = (sign) => {
    const kept = [];
    for (const [x, z] of dots) {
      while (kept.length > 1) {
        const [[ax, az], [bx, bz]] = kept.slice(-2);
        if (sign * ((bx - ax) * (z - az) - (bz - az) * (x - ax)) > 0) break;
        kept.pop();
      }
      kept.push([x, z]);
    }
    return kept;
  };
  pen.globalAlpha = 0.12;
  pen.beginPath();
  for (const dot of [...flank(1), ...flank(-1).reverse()]) pen.lineTo(...dot);
  pen.fill();
}

function drawDots(pen, dots, scale) {
  const radius = (dots.length > 300 ? 1.3 : dots.length > 80 ? 1.8 : 2.4) / scale;
  drawEnvelope(pen, dots);
  pen.globalAlpha = 0.7;
  for (const [x, z] of dots) {
    pen.beginPath();
    pen.arc(x, z, radius, 0, 2 * Math.PI);
    pen.fill();
  }
}

function drawSketch(pen, { top, base, reach }) {
  const low = base < top ? base : top / 2;
  pen.globalAlpha = 0.5;
  pen.fillRect(-top / 150, 0, top / 75, low);
  pen.beginPath();
  pen.moveTo(-reach, low);
  pen.quadraticCurveTo(-reach * 0.7, top - (top - low) * 0.15, 0, top);
  pen.quadraticCurveTo(reach * 0.7, top - (top - low) * 0.15, reach, low);
  pen.fill();
}
