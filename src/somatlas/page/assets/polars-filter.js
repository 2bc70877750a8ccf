// A search as Python code that takes the same rows from rows.csv, for a page that holds only a sample of them.

const writeLiteral = (value) => JSON.stringify(value);
const stripSigns = (cell) => readPlainNumber(cell.replace(/[^-\d.]/g, ""));

const POLARS_PREAMBLE = `import polars as pl

def text(name):
    plain = pl.col(name).fill_null("").str.normalize("NFKD").str.replace_all(r"[\\u0300-\\u036f]", "")
    return plain.str.to_lowercase().str.replace_many(${writeLiteral(PLAIN_LETTERS)}).str.strip_chars()

rows = pl.read_csv("rows.csv", infer_schema=False)
`;

function writeTextTest(name, parts) {
  const cell = `text(${writeLiteral(name)})`;
  if (parts.length === 1) return `(${cell} == ${writeLiteral(parts[0])})`;
  return `${cell}.str.contains(${writeLiteral(`(?s)^${parts.map(escapePattern).join(".*")}$`)})`;
}

/** Polars' expression for a column's comparable values, or null if its cells need the package's own reader. */
function writeValues(column) {
  const cell = `pl.col(${writeLiteral(column.name)})`;
  const agrees = (read) =>
    getNumbers(column).every((number, i) => {
      const own = read(column.cells[i]);
      return Number.isNaN(number) ? Number.isNaN(own) : Math.abs(own - number) <= 1e-9 * Math.abs(number);
    });
  const asFloat = ".cast(pl.Float64, strict=False).fill_nan(None)";
  if (agrees(readPlainNumber)) return cell + asFloat;
  if (agrees(stripSigns)) return `${cell}.str.replace_all(r"[^-\\d.]", "")${asFloat}`;
  const readIsoDate = (text) => (readTypedPeriod(folded(text).replace(/\+00:?00$/, ""))?.[0] ?? NaN) / DAY;
  if (column.kind !== "date" || !agrees(readIsoDate)) return null;
  return `${cell}.str.to_datetime(time_zone="UTC", strict=False).dt.epoch("ms")`;
}

function writeCondition(column, condition) {
  const { parts, span, exact } = planCondition(column, condition);
  const operator = condition.operator === "!=" ? "=" : condition.operator;
  const tests = parts ? [writeTextTest(column.name, parts)] : [];
  if (!condition.value && column.blanks?.length)
    tests.push(`pl.col(${writeLiteral(column.name)}).is_in(${writeLiteral(column.blanks)}).fill_null(False)`);
  if (span) {
    const isLong = exact !== null;
    const values = isLong ? `pl.col(${writeLiteral(column.name)}).cast(pl.Int128, strict=False)` : writeValues(column);
    if (!values) throw new QueryError(`Polars cannot read the cells of ${quoteTyped(column.name)} as they are written.`);
    const [low, high] = isLong ? [exact, exact] : span;
    const bound = operator === "<" || operator === ">=" ? low : high;
    const test = operator === "=" ? `${values}.is_between(${low}, ${high})` : `(${values} ${operator} ${bound})`;
    tests.push(`${test}.fill_null(False)`);
  }
  return `${condition.operator === "!=" ? "~" : ""}(${tests.join(" | ")})`;
}

/** Clusters are given by their units, since they may have been edited. */
const writeUnitTest = (units) => `pl.col("som_unit").cast(int).is_in([${units.join(", ")}])`;

/** `tree` is a parsed query or null, and `units` are the selected ones or null. `names` are the searched columns. */
async function writePolarsFilter(tree, units, names) {
  const write = async (node) => {
    if (node.not) return `~${await write(node.not)}`;
    const parts = node.any ?? node.all;
    if (parts) return `(${(await Promise.all(parts.map(write))).join(node.any ? " | " : " & ")})`;
    if (!node.column) {
      const pattern = planCondition(null, { ...node, operator: ":", value: node.text }).parts.map(escapePattern);
      return `pl.any_horizontal(text(name).str.contains(${writeLiteral(`(?s)${pattern.join(".*")}`)}) for name in ${writeLiteral(names)})`;
    }
    const column = await node.column.load();
    if (!node.column.isPlace) return writeCondition(column, node);
    const byUnit = markCondition({ ...column, codes: null }, node, column.cells.length, []);
    return writeUnitTest(range(byUnit.length).flatMap((i) => (byUnit[i] ? [i - 1] : [])));
  };
  const tests = [tree && (await write(tree)), units && writeUnitTest(units)].filter(Boolean);
  return `${POLARS_PREAMBLE}found = rows${tests.length ? `.filter(${tests.join(", ")})` : ""}`;
}
