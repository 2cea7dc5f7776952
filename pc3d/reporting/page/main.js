// Joins the parts of the page.

function rampKey(title, { stops, ends }) {
  const bar = element("i", { className: "ramp" });
  bar.style.background = `linear-gradient(to right, ${stops})`;
  const [low, high] = [`${ends[0]}`.replace("-", "−"), `${ends[1]} m`];
  return element("span", {}, title, element("small", {}, low), bar, element("small", {}, high));
}

function labelKey([label, colour, count]) {
  const swatch = element("i");
  swatch.style.background = colour;
  return element("span", {}, swatch, label, element("small", {}, count ? withCommas(count) : ""));
}

function showLegend(data, { colouring, backdrop, crowns }) {
  const keys = [];
  if (crowns !== "hidden") {
    if (colouring.ramp) keys.push(rampKey("Tree height", colouring.ramp));
    keys.push(...colouring.keys.map(labelKey));
  }
  if (colouring.name === "outcome" && data.missed.x.length) {
    keys.push(labelKey(["missed", data.palette.red, data.missed.x.length]));
  }
  if (backdrop?.ramp) keys.push(rampKey(backdrop.title, backdrop.ramp));
  byId("legend").replaceChildren(...keys);
}

function loadImage(backdrop) {
  return new Promise((resolve, reject) => {
    backdrop.image = element("img", { onload: resolve, onerror: reject, src: backdrop.image });
  });
}

/** The row that the page opens on: the tallest tree that every side has. */
function tallest(data) {
  const heights = data.sides.map((_, side) => findColumn(data, "height_m", side)?.values ?? []);
  let [best, most] = [0, 0];
  for (let row = 0; row < data.count; row++) {
    const height = Math.min(...heights.map((values) => values[row]));
    if (height > most) [best, most] = [row, height];
  }
  return best;
}

async function start() {
  byId("waiting").textContent = "Opening the map…";
  const data = await unpack(JSON.parse(byId("data").textContent));
  await Promise.all(data.backdrops.map(loadImage));
  document.body.classList.add("ready");

  const choose = (row, goThere) => {
    map.choose(row, goThere);
    table.choose(row);
    detail.show(row);
    if (goThere) byId("map").scrollIntoView({ block: "nearest", behavior: "smooth" });
  };
  const map = new CrownMap(byId("map"), data, (row) => choose(row, false));
  const table = new TreeTable(byId("trees"), data, (row) => choose(row, true));
  const detail = new Detail(byId("detail"), data);

  const offer = (id, titles) => byId(id).append(...titles.map((title) => new Option(title)));
  offer("colouring", data.colourings.map((one) => one.title));
  offer("backdrop", [...data.backdrops.map((one) => one.title), "Nothing"]);
  const restyle = () => {
    const style = {
      colouring: data.colourings[byId("colouring").selectedIndex],
      backdrop: data.backdrops[byId("backdrop").selectedIndex],
      crowns: byId("crowns").value,
    };
    map.restyle(style);
    showLegend(data, style);
  };
  for (const id of ["colouring", "backdrop", "crowns"]) byId(id).onchange = restyle;
  byId("zoom-in").onclick = () => map.zoom(2);
  byId("zoom-out").onclick = () => map.zoom(0.5);
  byId("zoom-all").onclick = () => map.fit();
  byId("search").oninput = (event) => table.search(event.target.value);
  byId("all-columns").onchange = (event) => table.showColumns(event.target.checked);
  restyle();
  if (data.count) {
    const row = tallest(data);
    map.choose(row, false);
    detail.show(row);
  }
}

start().catch((error) => {
  document.body.classList.remove("ready");
  byId("waiting").textContent = "This browser cannot show the map. Try a newer one.";
  throw error;
});
