// The table of trees. Only the rows in view are in the document, so a large table stays fast.

const ROW_HEIGHT = 30; // pixels, as in page.css
const ROWS_SHOWN = 14;
const ROWS_PRINTED = 40;
const MAX_SCROLL = 8e6; // pixels; browsers cannot scroll much further
const BLANK_SORT_KEY = 1e300; // puts blanks last in both directions

/** The sortable table. It calls `onSelect` with a row that the reader clicks. */
class TreeTable {
  constructor(container, data, onSelect) {
    Object.assign(this, { container, data, onSelect, selectedRow: -1, sorting: null, query: "" });
    this.table = container.querySelector("table");
    container.addEventListener("scroll", () => this.renderRows());
    addEventListener("beforeprint", () => this.renderRows(ROWS_PRINTED, 0));
    addEventListener("afterprint", () => this.renderRows());
    addEventListener("resize", () => this.fitHeight());
    this.order = this.matchingRows();
    this.showColumns(false);
  }

  showColumns(showAll) {
    const { columns, treeSets } = this.data;
    this.columns = columns.filter((column) => showAll || column.isMain);
    const headings = this.columns.map((column) => {
      const setTitle = element("small", {}, treeSets[column.set]?.title ?? "");
      const button = element("button", { onclick: () => this.sortBy(column) }, setTitle, column.title);
      return element("th", { className: column.labels ? "text" : "" }, button);
    });
    this.table.tHead.replaceChildren(element("tr", {}, ...headings));
    this.refresh();
  }

  /** Sorts by a column. A second click on the same column reverses the order. */
  sortBy(column) {
    const sign = this.sorting?.column === column ? -this.sorting.sign : 1;
    this.sorting = { column, sign };
    this.reorder();
  }

  search(query) {
    this.query = query.trim().toLowerCase();
    this.reorder();
  }

  /** Returns the rows that have the query as a tree's number, or as part of a label. */
  matchingRows() {
    const { query, data } = this;
    const rows = Array.from({ length: data.rowCount }, (_, row) => row);
    if (!query) return rows;
    const tests = data.columns.flatMap(({ name, labels, values }) => {
      if (name === "tree_id") return [(row) => values[row] === Number(query)];
      const hits = labels?.map((label) => label.toLowerCase().includes(query));
      return hits ? [(row) => hits[values[row]]] : [];
    });
    return rows.filter((row) => tests.some((test) => test(row)));
  }

  reorder() {
    this.order = this.matchingRows();
    if (this.sorting) {
      const { column, sign } = this.sorting;
      const keys = column.values.map((value) => (Number.isNaN(value) ? BLANK_SORT_KEY : sign * value));
      this.order.sort((a, b) => keys[a] - keys[b]);
    }
    this.container.scrollTop = 0;
    this.refresh();
  }

  /** Highlights a row, and scrolls it into view. */
  select(row) {
    this.selectedRow = row;
    const position = this.order.indexOf(row);
    const isInView = position >= this.firstShown && position < this.firstShown + ROWS_SHOWN;
    if (position >= 0 && !isInView) {
      this.container.scrollTop = (position - ROWS_SHOWN / 2) * this.scrollPerRow;
    }
    this.renderRows();
  }

  /** The number of rows that do not fit in view. */
  get hiddenCount() {
    return Math.max(this.order.length - ROWS_SHOWN, 0);
  }

  /** The pixels of scrolling that move the table by one row. */
  get scrollPerRow() {
    return Math.min(ROW_HEIGHT, MAX_SCROLL / this.hiddenCount);
  }

  /** The position in `order` of the first row in view. */
  get firstShown() {
    return clamp(Math.round(this.container.scrollTop / this.scrollPerRow), 0, this.hiddenCount);
  }

  refresh() {
    [...this.table.tHead.rows[0].cells].forEach((cell, index) => {
      const sign = this.sorting?.column === this.columns[index] ? this.sorting.sign : 0;
      if (sign) cell.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      else cell.removeAttribute("aria-sort");
    });
    this.renderRows();
    this.fitHeight();
  }

  /** Makes the container as tall as the rows in view, with room to scroll through the others. */
  fitHeight() {
    const { container, table } = this;
    table.parentNode.style.height = `${table.offsetHeight + this.hiddenCount * this.scrollPerRow}px`;
    container.style.height = `${table.offsetHeight + container.offsetHeight - container.clientHeight}px`;
  }

  renderRows(count = ROWS_SHOWN, first = this.firstShown) {
    const rows = this.order.slice(first, first + count).map((row) => {
      const cells = this.columns.map((column) =>
        element("td", { className: column.labels ? "text" : "" }, cellText(column, row)),
      );
      const className = row === this.selectedRow ? "selected" : "";
      return element("tr", { className, onclick: () => this.onSelect(row) }, ...cells);
    });
    this.table.tBodies[0].replaceChildren(...rows);
    const [from, to, total] = [first + 1, first + rows.length, this.order.length].map(withCommas);
    byId("row-count").textContent = rows.length ? `Rows ${from} to ${to} of ${total}.` : "No trees.";
  }
}
