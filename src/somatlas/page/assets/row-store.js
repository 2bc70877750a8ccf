// The rows that a search and a download cover: those in the page, or all of the table's, from the files beside it.

class RowStore {
  /** `rows` has each row's `units`, `numbers` and `distances`. `loadColumn(j)` gives a column, as conditions take it. */
  constructor({ names, units, numbers, distances }, loadColumn) {
    Object.assign(this, { names, units, numbers, distances, size: units.length });
    const loaded = [];
    this.columns = names.map((name, j) => ({ name, load: () => (loaded[j] ??= loadColumn(j)) }));
  }

  static ofPage(rows) {
    const { names, cells, values, blanks } = rows;
    const store = new RowStore(rows, (j) => ({ ...describeColumn(names[j], cells[j](), values[j]), blanks: blanks[j] }));
    return Object.assign(store, { isSample: rows.units.length < rows.total });
  }

  /** File 0 has the rows' places, and `files.homes` the file of each column. */
  static async ofFiles(names, files) {
    const blocks = [];
    return new RowStore({ names, ...(await loadSideFile(files, 0)) }, async (j) => {
      const home = files.homes[j];
      const { cells, codes, values, blanks } = (await (blocks[home] ??= loadSideFile(files, home)))[j];
      return { ...describeColumn(names[j], cells(), values), codes, blanks };
    });
  }

  loadColumns(most = Infinity) {
    return Promise.all(this.columns.slice(0, most).map((column) => column.load()));
  }

  /** Return the `marks` of the rows that match, the query's `tree`, and `notes` on it. */
  async find(query, getClustering) {
    const loadDistances = () => ({ name: "som_distance", kind: "number", cells: Array.from(this.distances, String) });
    const places = listPlaceColumns(() => this.units, getClustering);
    const notes = [];
    const tree = parseQuery(query, [...this.columns, ...places, { name: "som_distance", load: loadDistances }], notes);
    const marks = await evaluateQuery(tree, async (node) =>
      node.column ? markCondition(await node.column.load(), node, this.size, notes) : this.markWords(node, notes),
    );
    return { marks, tree, notes, store: this };
  }

  /** The `notes` tell of a word that is nowhere, and of one that is a whole cell and a part of others, as "male" is. */
  async markWords({ text, isQuoted }, notes) {
    const plan = planCondition(null, { operator: ":", value: text, isQuoted });
    const marks = new Uint8Array(this.size);
    for (const column of await this.loadColumns()) {
      const fits = testCells(column, ":", plan);
      if (!fits.includes(1)) continue;
      markRows(column, fits, marks);
      const [cells, wanted] = [getFoldedCells(column), folded(text)];
      const longer = column.kind === "text" && cells.includes(wanted) && column.cells.find((_, i) => fits[i] && cells[i] !== wanted);
      if (longer) notes.push(`${quoteTyped(text)} also finds ${quoteTyped(longer)}, and ${column.name} = "${text}" does not.`);
    }
    if (!marks.includes(1)) notes.push(`No cell has ${quoteTyped(text)}.`);
    return marks;
  }
}

const getCell = ({ cells, codes }, row) => cells[codes ? codes[row] : row];
