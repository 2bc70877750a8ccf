// The parts of a query.

const TERM = /(?:"[^"]*"?|[^\s"])+/g;
const CONDITION = /^(.+?)(<=|>=|[=:<>])(.*)$/s;
const COMPARISONS = { "<": (a, b) => a < b, "<=": (a, b) => a <= b, ">": (a, b) => a > b, ">=": (a, b) => a >= b };

const folded = (text) =>
  text
    .normalize("NFKD")
    .replace(/[\u0300-\u036f]/g, "")
    .toLowerCase()
    .trim();

/** What was typed, as days since 1970 for 2024-01-31, as hours for 17:30, as seconds for 1:45:30, or as a number. */
function typedValue(text, kind) {
  if (kind === "date") return /^\d{4}-\d\d-\d\d$/.test(text) ? Date.parse(text) / 864e5 : NaN;
  if (kind === "time") return Date.parse(`1970-01-01T${text.padStart(5, "0")}Z`) / 36e5;
  if (kind === "duration") return text.split(":").reduce((total, part) => 60 * total + Number(part || NaN), 0);
  return text.endsWith("%") ? Number(text.slice(0, -1)) / 100 : Number(text || NaN);
}
