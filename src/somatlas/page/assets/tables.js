// What the tables of rows and of sites share: turning their pages, and saving them.

/** The buttons and the line below a table, which shows `length` items at a time. `onTurn` gets the first one's place. */
class Pager {
  constructor(length, onTurn) {
    Object.assign(this, { length, first: 0 });
    byId("earlier").onclick = () => onTurn(this.first - length);
    byId("later").onclick = () => onTurn(this.first + length);
  }

  /** Returns the items of the page. `more` follows their count, and `none` stands for it if there are none. */
  turnTo(first, items, none, more = "") {
    this.first = first;
    const page = items.slice(first, first + this.length);
    const [from, to, all] = [first + 1, first + page.length, items.length].map(WHOLE.format);
    byId("rows-span").textContent = page.length ? `${from}–${to} of ${all}${more}` : none;
    byId("earlier").disabled = first === 0;
    byId("later").disabled = first + this.length >= items.length;
    return page;
  }
}

/** Save lines of cells. Text that a spreadsheet would run is guarded by the same patterns as in rows.csv. */
function saveCsv(name, lines, guards) {
  const [formula, harmless] = [new RegExp(`^(?:${guards.formula})`, "u"), new RegExp(guards.harmless, "u")];
  const field = (cell) => {
    if (typeof cell === "number") return cell;
    const safe = formula.test(cell) && !harmless.test(cell) ? `'${cell}` : cell;
    return /[",;\t\r\n]/.test(safe) ? `"${safe.replaceAll('"', '""')}"` : safe;
  };
  const parts = [];
  let pending = "";
  for (const cells of lines) {
    pending += `${cells.map(field).join(",")}\n`;
    if (pending.length < 1e6) continue; // one string cannot hold a million rows
    parts.push(new Blob([pending]));
    pending = "";
  }
  // Excel takes a CSV file for UTF-8 only if it starts with a byte-order mark.
  download(name, new Blob(["\ufeff", ...parts, pending], { type: "text/csv" }));
}
