// Conditions on a column, such as `price >= $1,000` or `paid <= 2024-03-01`.
//
// A column is { name, kind, unit, cells, numbers, levels, blanks, codes, lengths }. Its `cells` are texts, and
// `numbers` what they were read as, unless they are plain. With `codes`, each row has the index of its cell. With
// `lengths` too, a row has that many. `levels` are the [word, rank] pairs of ordered answers, and `blanks` the cells
// that were read as missing, such as NA.

const DAY = 864e5; // milliseconds
const LONG_INTEGER = /^-?\d{16,}$/; // more digits than a float keeps
const TYPED_DATE = /^(\d{4})(?:[-/](\d\d?)(?:[-/](\d\d?)(?:[t ](\d\d?):(\d\d)(?::(\d\d)(\.\d+)?)?z?)?)?)?$/;
const MULTIPLES = { k: 1e3, m: 1e6, bn: 1e9 };
const EXAMPLES = {
  number: "numbers, such as 1,250.5",
  date: "dates, such as 2024-03-01",
  time: "times of day, such as 17:30",
  duration: "durations, such as 1:30:00",
};

const readPlainNumber = (cell) => (/^\s*$|^0[xob]/i.test(cell) ? NaN : Number(cell));
const getFoldedCells = (column) => (column.folded ??= column.cells.map(folded));
const getNumbers = (column) => column.numbers ?? (column.plain ??= new Float64Array(column.cells.map(readPlainNumber)));

/** Read `$1,000`, `1.000,5`, `15%`, `5k`, or a number in the column's own unit. */
function readTypedNumber(text, { unit = "" }) {
  const signless = text.replace(/[\p{Sc}\s']/gu, "").replace("−", "-");
  const [, digits, suffix] = signless.match(/^([-+]?[\d.,]*\d\.?(?:e[-+]?\d+)?)(.*)$/) ?? [];
  if (!digits) return NaN;
  const isGrouped = /^[-+]?[1-9]\d{0,2}(?:,\d\d\d?)*,\d{3}(?:\.\d*)?$/.test(digits);
  const hasDecimalComma = /^[-+]?(?:\d*|\d{1,3}(?:\.\d{3})+),\d+$|^[-+]?\d{1,3}(?:\.\d{3}){2,}$/.test(digits);
  let plain = digits;
  if (isGrouped) plain = digits.replaceAll(",", "");
  else if (hasDecimalComma) plain = digits.replaceAll(".", "").replace(",", ".");
  const number = Number(plain);
  if (suffix === "%" || (!suffix && unit === "%" && Math.abs(number) > 1)) return number / 100;
  if (!suffix || suffix === folded(unit)) return number;
  return Object.hasOwn(MULTIPLES, suffix) && !unit ? number * MULTIPLES[suffix] : NaN;
}

/** The first and the last millisecond of the year, month, day, minute or second that was typed. */
function readTypedPeriod(text) {
  const match = text.match(TYPED_DATE);
  if (!match) return null;
  const parts = match.slice(1, 7).filter(Boolean).map(Number);
  const toMoment = ([year, month = 1, day = 1, hour = 0, minute = 0, second = 0]) =>
    new Date(0).setUTCFullYear(year, month - 1, day) + 1000 * (3600 * hour + 60 * minute + second);
  const first = toMoment(parts);
  const spelled = new Date(first).toISOString().split(/\D/).map(Number);
  if (parts.some((part, i) => part !== spelled[i])) return null; // such as February 30
  if (match[7]) return Array(2).fill(first + Math.round(1000 * match[7]));
  return [first, toMoment(parts.with(-1, parts.at(-1) + 1)) - 1];
}

/** Dates and times are compared in whole milliseconds, which undoes the rounding of days and hours as floats. */
function toComparable(value, kind) {
  const factor = { date: DAY, time: DAY / 24, duration: 1000 }[kind];
  return factor ? Math.floor(value * factor + 0.01) : value;
}

/** The least and the greatest comparable value that a typed text stands for, or null. */
function readTypedSpan(text, column) {
  const { kind, levels } = column;
  let value = levels?.find(([word]) => folded(word) === text)?.[1] ?? NaN;
  if (kind === "date") {
    const period = readTypedPeriod(text);
    if (period) return period;
  } else if (kind === "time") {
    value = Date.parse(`1970-01-01T${text.replace(/^\d:/, "0$&")}Z`) / (DAY / 24);
  } else if (kind === "duration") {
    value = text.split(":").reduce((total, part) => 60 * total + Number(part || NaN), 0);
  } else if (Number.isNaN(value)) {
    value = readTypedNumber(text, column);
  }
  // A value may also be spelled as the column spells it.
  if (Number.isNaN(value)) value = getNumbers(column)[getFoldedCells(column).indexOf(text)] ?? NaN;
  if (Number.isNaN(value)) return null;
  const comparable = toComparable(value, kind);
  const slack = column.numbers || text.endsWith("%") ? 2 * Number.EPSILON * Math.abs(comparable) : 0; // 7 * 0.01 is not 0.07
  return kind in { date: 1, time: 1, duration: 1 } ? [comparable, comparable] : [comparable - slack, comparable + slack];
}

function makeComparison(operator, [low, high]) {
  return {
    "=": (value) => value >= low && value <= high,
    "<": (value) => value < low,
    "<=": (value) => value <= high,
    ">": (value) => value > high,
    ">=": (value) => value >= low,
  }[operator];
}

/** Whether a text fits the `parts` of a pattern, between which any text may stand. */
function fitsParts(text, parts) {
  if (parts.length === 1) return text === parts[0];
  if (!text.startsWith(parts[0])) return false;
  let at = parts[0].length;
  for (const part of parts.slice(1, -1)) {
    at = text.indexOf(part, at);
    if (at < 0) return false;
    at += part.length;
  }
  return text.length - at >= parts.at(-1).length && text.endsWith(parts.at(-1));
}

/**
 * Work out what a condition means: { parts } that a cell's text must fit, a { span } to compare its value with, or for
 * `=` both. An empty value is a missing one. The operator `!=` is left to the caller, as the complement of `=`.
 */
function planCondition(column, { operator, value, isQuoted }) {
  const text = folded(value);
  const parts = isQuoted ? [text] : text.split("*");
  if (operator === ":") return { parts: text ? ["", ...parts, ""] : [""] };
  const isEquality = operator === "=" || operator === "!=";
  if (isEquality && (!text || parts.length > 1)) return { parts };
  const hasValues = getNumbers(column).some((number) => !Number.isNaN(number));
  const span = hasValues && readTypedSpan(text, column);
  const exact = LONG_INTEGER.test(text) ? BigInt(text) : null;
  if (span) return { span, exact, parts: isEquality && parts };
  if (isEquality && (column.kind === "text" || getFoldedCells(column).includes(text))) return { parts };
  const name = quoteTyped(column.name);
  if (column.kind === "text" && !(hasValues && /\d/.test(text)))
    throw new QueryError(`${name} holds text, which has no order. Use =, != or :.`);
  const kinds = column.levels?.map(([word]) => word).join(", ") ?? EXAMPLES[column.kind] ?? EXAMPLES.number;
  throw new QueryError(`${name} holds ${shorten(kinds, 120)}, and ${quoteTyped(value)} is none of them.`);
}

/** Return a 0 or 1 for each of the column's cells. */
function testCells(column, operator, { parts, span, exact }) {
  const fits = new Uint8Array((column.numbers ?? column.cells).length);
  if (parts) getFoldedCells(column).forEach((cell, i) => (fits[i] = fitsParts(cell, parts)));
  if (!span) {
    if (parts.join("*") !== "") return fits;
    const blanks = new Set(column.blanks);
    return fits.map((fit, i) => fit || blanks.has(column.cells[i]) || Number.isNaN(column.numbers?.[i]));
  }
  const [compare, compareExactly] = [span, [exact, exact]].map((ends) => makeComparison(operator, ends));
  getNumbers(column).forEach((number, i) => {
    const isLong = exact !== null && LONG_INTEGER.test(column.cells[i]);
    fits[i] |= isLong ? compareExactly(BigInt(column.cells[i])) : compare(toComparable(number, column.kind));
  });
  return fits;
}

/** Set the mark of each row that has a cell that `fits`. */
function markRows({ codes, lengths }, fits, marks) {
  if (!codes) {
    for (let row = 0; row < marks.length; row++) marks[row] |= fits[row];
  } else if (!lengths) {
    for (let row = 0; row < marks.length; row++) marks[row] |= fits[codes[row]];
  } else {
    for (let row = 0, at = 0; row < marks.length; row++) {
      for (const end = at + lengths[row]; at < end; at++) marks[row] |= fits[codes[at]];
    }
  }
  return marks;
}

/** Return a 0 or 1 for each of `size` rows. If no cell has the text that was asked for, the `notes` say so. */
function markCondition(column, condition, size, notes) {
  const { operator, value } = condition;
  const plan = planCondition(column, condition);
  const fits = testCells(column, operator === "!=" ? "=" : operator, plan);
  const marks = markRows(column, fits, new Uint8Array(size));
  if (column.lengths && !value) column.lengths.forEach((length, row) => (marks[row] = !length));
  if (value && plan.parts && !fits.includes(1)) {
    const longer = !plan.span && column.cells[getFoldedCells(column).findIndex((cell) => cell.includes(folded(value)))];
    const hint = longer ? ` Did you mean "${shorten(longer, 60)}", in quotation marks?` : "";
    notes.push(`No cell of ${quoteTyped(column.name)} ${operator === ":" ? "has" : "is"} ${quoteTyped(value)}.${hint}`);
  }
  return operator === "!=" ? marks.map((mark) => 1 - mark) : marks;
}

/** The columns that the map adds to any rows with these `units`, as the clusters stand. Their cells are by unit. */
function listPlaceColumns(getUnits, getClustering) {
  const makeColumn = (name, describe) => ({
    name,
    isPlace: true,
    isAdded: true,
    load: () => {
      const { labels, clusters } = getClustering();
      const cells = [-1, ...range(labels.length)].map((unit) => describe(unit, labels[unit] ?? -1, clusters));
      const codes = Int32Array.from(getUnits()).map((unit) => unit + 1);
      const [texts, numbers] = [0, 1].map((part) => cells.map((cell) => cell[part]));
      return { name, kind: "text", cells: texts, numbers, codes };
    },
  });
  const ofCluster = (_, k, clusters) => [clusters[k]?.name ?? "", k];
  const ofUnit = (unit) => ["", unit];
  return [
    ...["cluster", "som_cluster", "segment", "som_cluster_name"].map((name) => makeColumn(name, ofCluster)),
    ...["unit", "som_unit"].map((name) => makeColumn(name, ofUnit)),
  ];
}

/** A column counts as one of numbers if most of its first filled cells are. */
function describeColumn(name, cells, values) {
  const first = cells.slice(0, 200).filter(Boolean);
  const isNumeric = 2 * first.filter((cell) => !Number.isNaN(readPlainNumber(cell))).length > first.length;
  return { name, cells, kind: isNumeric ? "number" : "text", ...values };
}
