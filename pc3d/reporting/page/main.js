// Starts the page: decodes the data, and connects the map, the table, the panel and the controls.

function rampEntry(title, { stops, limits }) {
  const bar = element("i", { className: "ramp" });
  bar.style.background = `linear-gradient(to right, ${stops})`;
  const [low, high] = [`${limits[0]}`.replace("-", "−"), `${limits[1]} m`];
  return element("span", {}, title, element("small", {}, low), bar, element("small", {}, high));
}

function labelEntry([label, colour, count]) {
  const swatch = element("i");
  swatch.style.background = colour;
  return element("span", {}, swatch, label, element("small", {}, count ? withCommas(count) : ""));
}

function showLegend({ missed }, { colourScheme, basemap, crownStyle }) {
  const entries = [];
  if (crownStyle !== "hidden") {
    if (colourScheme.ramp) entries.push(rampEntry("Tree height", colourScheme.ramp));
    entries.push(...colourScheme.legend.map(labelEntry));
  }
  if (colourScheme.name === "outcome" && missed.x.length) {
    entries.push(labelEntry(["missed", missed.colour, missed.x.length]));
  }
  if (basemap?.ramp) entries.push(rampEntry(basemap.title, basemap.ramp));
  byId("legend").replaceChildren(...entries);
}

/** Replaces the data URL of a basemap with the loaded image. */
function loadImage(basemap) {
  return new Promise((resolve, reject) => {
    basemap.image = element("img", { onload: resolve, onerror: reject, src: basemap.image });
  });
}

/** Returns the row of the tallest tree that is in every set. The page opens on that row. */
function tallestRow(data) {
  const heights = data.treeSets.map((_, set) => findColumn(data, "height_m", set)?.values ?? []);
  let [tallest, maxHeight] = [0, 0];
  for (let row = 0; row < data.rowCount; row++) {
    const height = Math.min(...heights.map((values) => values[row]));
    if (height > maxHeight) [tallest, maxHeight] = [row, height];
  }
  return tallest;
}

async function start() {
  byId("status").textContent = "Opening the map…";
  const data = await decode(JSON.parse(byId("data").textContent));
  await Promise.all(data.basemaps.map(loadImage));
  document.body.classList.add("ready");

  const select = (row) => {
    map.select(row);
    table.select(row);
    detail.show(row);
  };
  const selectAndReveal = (row) => {
    map.centreOn(row);
    select(row);
    byId("map").scrollIntoView({ block: "nearest", behavior: "smooth" });
  };
  const map = new CrownMap(byId("map"), data, select);
  const table = new TreeTable(byId("trees"), data, selectAndReveal);
  const detail = new DetailPanel(byId("detail"), data);

  const schemeMenu = byId("colour-scheme");
  const basemapMenu = byId("basemap");
  const crownMenu = byId("crown-style");
  schemeMenu.append(...data.colourSchemes.map(({ title }) => new Option(title)));
  basemapMenu.append(...data.basemaps.map(({ title }) => new Option(title)), new Option("Nothing"));
  const applyStyle = () => {
    const style = {
      colourScheme: data.colourSchemes[schemeMenu.selectedIndex],
      basemap: data.basemaps[basemapMenu.selectedIndex],
      crownStyle: crownMenu.value,
    };
    map.setStyle(style);
    showLegend(data, style);
  };
  for (const menu of [schemeMenu, basemapMenu, crownMenu]) menu.onchange = applyStyle;
  byId("zoom-in").onclick = () => map.zoom(2);
  byId("zoom-out").onclick = () => map.zoom(0.5);
  byId("zoom-all").onclick = () => map.fit();
  byId("search").oninput = (event) => table.search(event.target.value);
  byId("all-columns").onchange = (event) => table.showColumns(event.target.checked);
  applyStyle();
  if (data.rowCount) {
    const row = tallestRow(data);
    map.select(row);
    detail.show(row);
  }
}

start().catch((error) => {
  document.body.classList.remove("ready");
  byId("status").textContent = "This browser cannot show the map. Please try a newer browser.";
  throw error;
});
