// The table's rows: searching, listing and saving them.

const ROWS_PER_PAGE = 10;
const MOST_LISTED_COLUMNS = 60;

class RowTable {
  constructor(data, clustering, onPoint) {
    Object.assign(this, { data, clustering, onPoint, turn: 0, usesFiles: Boolean(data.rowFiles), place: "the selected units" });
    this.store = this.held = RowStore.ofPage(data.rows);
    this.pager = new Pager(ROWS_PER_PAGE, (first) => this.turnTo(first));
    byId("save-rows").onclick = () => this.withAllRows(async (store) => this.save(store, await store.loadColumns()));
    if (data.rowFiles) byId("search").onfocus = () => this.withAllRows(() => {});
  }

  /** Run `work(store)` on all rows if their files are at hand, and else on those that the page holds. */
  async withAllRows(work) {
    if (!this.usesFiles || this.fault) return work(this.held);
    try {
      return await work(await (this.whole ??= RowStore.ofFiles(this.held.names, this.data.rowFiles)));
    } catch (error) {
      if (!(error instanceof SideFileError)) throw error;
      this.fault = error.message;
      this.onFault?.();
      return work(this.held);
    }
  }

  /** The rows that match a query, or null if it is empty. */
  async search(query) {
    return query ? this.withAllRows((store) => store.find(query, () => this.clustering)) : null;
  }

  /** List the rows that were `found`, or all, that lie in the `selection`, or anywhere. */
  async show(found, selection, hasFailed = false) {
    const turn = ++this.turn;
    Object.assign(this, { found, selection });
    const store = found?.store ?? (selection ? await this.withAllRows((own) => own) : this.held);
    if (turn !== this.turn) return;
    [this.store, this.listed] = [store, hasFailed ? [] : this.listRows(store)];
    const isSample = store.isSample && (!this.usesFiles || this.fault);
    const conditions = [found && "that match the search", selection && `in ${this.place}`].filter(Boolean);
    const count = isSample || conditions.length ? this.listed.length : this.data.rows.total;
    const size = counted(count, isSample ? "sampled row" : "row");
    const all = found && selection ? `, of ${WHOLE.format(sum(found.marks))} that match anywhere` : "";
    byId("rows-count").textContent = hasFailed
      ? "The search is not understood"
      : `${size} ${conditions.join(", ")}`.trim() + all;
    byId("save-rows").textContent = hasFailed ? "Download as CSV" : `Download as CSV (${size})`;
    byId("save-rows").disabled = !this.listed.length;
    this.showFilter(isSample && !hasFailed);
    await this.turnTo(0);
  }

  listRows({ units }) {
    const [listed, marks, { selection }] = [[], this.found?.marks, this];
    for (let row = 0; row < units.length; row++)
      if ((!marks || marks[row]) && (!selection || selection[units[row]])) listed.push(row);
    return listed;
  }

  async showFilter(isWanted) {
    byId("row-filter").hidden = !isWanted;
    if (!isWanted) return;
    const units = this.selection && range(this.selection.length).filter((unit) => this.selection[unit]);
    byId("row-fault").textContent = this.fault ?? "";
    const code = await writePolarsFilter(this.found?.tree, units, this.held.names).catch((error) => `# ${error.message}`);
    byId("filter-code").textContent = (this.filterNote ?? "") + code;
  }

  async turnTo(first) {
    const { store, listed } = this;
    const { names, units, numbers } = store;
    const columns = await this.withAllRows(() => (this.fault ? this.held : store).loadColumns(MOST_LISTED_COLUMNS));
    if (listed !== this.listed || (this.fault && store !== this.held)) return;
    const { clusters, labels } = this.clustering;
    const more =
      (store.isSample ? " in the page's sample" : "") +
      (names.length > columns.length ? `, and ${columns.length} of ${counted(names.length, "column")}` : "");
    const rows = this.pager.turnTo(first, listed, "No rows", more);
    const kinds = columns.map(({ cells }) => (looksNumeric(cells.slice(0, 50)) ? ".number" : ""));
    const line = (row) => {
      const unit = units[row];
      const cluster = unit < 0 ? "–" : badge(labels[unit], clusters[labels[unit]].colour);
      const cells = columns.map((own, i) => element(`td${kinds[i]}`, {}, shorten(getCell(own, row), 200)));
      const pointing = { onpointerenter: () => this.onPoint(unit), onpointerleave: () => this.onPoint(-1) };
      const number = this.linkRow?.(row) || String(numbers[row]);
      return element("tr", pointing, element("td.number.faint", {}, number), element("td", {}, cluster), ...cells);
    };
    const headings = kinds.map((kind, i) => element(`th${kind}`, {}, shorten(names[i], 80)));
    byId("row-table").replaceChildren(
      element(
        "thead",
        {},
        element("tr", {}, element("th.number", {}, "Row"), element("th", {}, "Cluster"), ...headings),
      ),
      element("tbody", {}, ...rows.map(line)),
    );
  }

  save(store, columns) {
    if (this.found && this.found.store !== store) return; // the files went missing, and the search is being made again
    const { clusters, labels } = this.clustering;
    const named = clusters.some(({ name }) => name);
    const listed = this.listRows(store);
    function* lines() {
      yield [...store.names, "som_unit", "som_cluster", "som_distance", ...(named ? ["som_cluster_name"] : [])];
      for (const row of listed) {
        const unit = store.units[row];
        const place = [unit, labels[unit] ?? -1, unit < 0 ? "" : Number(store.distances[row].toPrecision(6))];
        const name = named ? [clusters[labels[unit]]?.name ?? ""] : [];
        yield [...columns.map((column) => getCell(column, row)), ...place, ...name];
      }
    }
    saveCsv(`${store.isSample ? "sampled" : "selected"}-rows.csv`, lines(), this.data);
  }
}

function looksNumeric(cells) {
  return 2 * cells.filter((cell) => /^\W?\d[\d.,]*%?$/.test(cell)).length > cells.length;
}
