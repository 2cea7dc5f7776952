// The table of trees. Only the rows in view are in the document.

const ROW_PIXELS = 30;
const ROWS_SHOWN = 14;
const ROWS_PRINTED = 40;
const MOST_PIXELS = 8e6; // browsers cannot scroll much further

class TreeTable {
  constructor(box, data, onPick) {
    Object.assign(this, { box, data, onPick, chosen: -1, sorted: null, query: "" });
    this.table = box.querySelector("table");
    box.addEventListener("scroll", () => this.fill());
    addEventListener("beforeprint", () => this.fill(ROWS_PRINTED, 0));
    addEventListener("afterprint", () => this.fill());
    addEventListener("resize", () => this.fitHeight());
    this.order = this.matching();
    this.showColumns(false);
  }

  showColumns(all) {
    const { columns, sides } = this.data;
    this.columns = columns.filter((column) => all || column.main);
    const headings = this.columns.map((column) => {
      const owner = element("small", {}, sides[column.side]?.title ?? "");
      const button = element("button", { onclick: () => this.sortBy(column) }, owner, column.title);
      return element("th", { className: column.labels ? "text" : "" }, button);
    });
    this.table.tHead.replaceChildren(element("tr", {}, ...headings));
    this.refresh();
  }

  sortBy(column) {
    const sign = this.sorted?.column === column ? -this.sorted.sign : 1;
    this.sorted = { column, sign };
    this.reorder();
  }

  search(query) {
    this.query = query.trim().toLowerCase();
    this.reorder();
  }

  /** The rows that have the query as a tree's number, or within a label. */
  matching() {
    const { query, data } = this;
    const rows = Array.from({ length: data.count }, (_, row) => row);
    if (!query) return rows;
    const tests = data.columns.flatMap(({ name, labels, values }) => {
      if (name === "tree_id") return [(row) => values[row] === Number(query)];
      const hits = labels?.map((label) => label.toLowerCase().includes(query));
      return hits ? [(row) => hits[values[row]]] : [];
    });
    return rows.filter((row) => tests.some((test) => test(row)));
  }

  reorder() {
    this.order = this.matching();
    if (this.sorted) {
      const { column, sign } = this.sorted;
      // Blanks go last, either way.
      const keys = column.values.map((value) => (Number.isNaN(value) ? 1e300 : sign * value));
      this.order.sort((one, other) => keys[one] - keys[other]);
    }
    this.box.scrollTop = 0;
    this.refresh();
  }

  choose(row) {
    this.chosen = row;
    const place = this.order.indexOf(row);
    if (place >= 0 && (place < this.first || place >= this.first + ROWS_SHOWN)) {
      this.box.scrollTop = (place - ROWS_SHOWN / 2) * this.step;
    }
    this.fill();
  }

  get spare() {
    return Math.max(this.order.length - ROWS_SHOWN, 0);
  }

  /** Pixels of scrolling for each row. */
  get step() {
    return Math.min(ROW_PIXELS, MOST_PIXELS / this.spare);
  }

  get first() {
    return Math.min(Math.max(Math.round(this.box.scrollTop / this.step), 0), this.spare);
  }

  refresh() {
    [...this.table.tHead.rows[0].cells].forEach((cell, at) => {
      const sign = this.sorted?.column === this.columns[at] ? this.sorted.sign : 0;
      if (sign) cell.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      else cell.removeAttribute("aria-sort");
    });
    this.fill();
    this.fitHeight();
  }

  fitHeight() {
    const { box, table } = this;
    table.parentNode.style.height = `${table.offsetHeight + this.spare * this.step}px`;
    box.style.height = `${table.offsetHeight + box.offsetHeight - box.clientHeight}px`;
  }

  fill(count = ROWS_SHOWN, first = this.first) {
    const rows = this.order.slice(first, first + count).map((row) => {
      const cells = this.columns.map((column) =>
        element("td", { className: column.labels ? "text" : "" }, cellText(column, row)),
      );
      const className = row === this.chosen ? "chosen" : "";
      return element("tr", { className, onclick: () => this.onPick(row) }, ...cells);
    });
    this.table.tBodies[0].replaceChildren(...rows);
    const [from, to, total] = [first + 1, first + rows.length, this.order.length].map(withCommas);
    byId("shown").textContent = rows.length ? `Rows ${from} to ${to} of ${total}.` : "No trees.";
  }
}
