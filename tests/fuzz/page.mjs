// Give damaged text to the page's parsers, and list the cases that throw anything but a QueryError, or take long.
//
//   node --max-old-space-size=512 tests/fuzz/page.mjs [cases] [seed] [seconds for one case]
import console from "node:console";
import { readFileSync } from "node:fs";
import process from "node:process";
import { URL } from "node:url";

const [count = 20000, seed = 1, mostSeconds = 1] = process.argv.slice(2).map(Number);
const SCRIPTS = ["dom", "query", "conditions", "row-store", "polars-filter", "markdown", "address"];
const STRETCHES = [9000, 200000]; // within the limit of a search, and far beyond it
const QUERIES = [
  'town = "New York" AND (mass (g) >= 1,250.5 OR NOT paid < 2024-03-01 17:30) -york',
  "town is York or Oslo or town is missing",
  "mass (g) from 1 to under 5 and 2 < mass (g) <= 15% || took > 1:30:00 && at before 9:30",
  "town not in (York, 'a b', `c`) not id = 1234567890123456789 cluster 2 or more",
  "size at least big and under 5k town:y*k unit != 3 som_distance<.5e-1",
];
const WORDS = [
  ...QUERIES.flatMap((query) => query.split(" ")),
  ...[..."\"'`()[],*-!|&=<>:≠“$%\\.\n\0\u0301\ud800İ٣"],
  ...["constructor", "__proto__", "9999-99-99", "0000", "1e999", "9".repeat(400), "Infinity", "between", "is not"],
];
const TEXTS = [
  "# Title\n\n**bold** _it_ `code` ``a`b`` [link](to) ![x](y z)\n- one\n  1. two\n> quoted\n",
  "```js\ncode\n```\n    indented\nHeading\n===\n| a | b |\n|:--|--:|\n| 1 | [2](3) |\n",
];

let state = seed;
const draw = (size) => (state = (48271 * state) % 2147483647) % size;
const pick = (items) => items[draw(items.length)];

function replaceWords(text) {
  const parts = text.match(/\w+|[^]/g);
  for (let n = 1 + draw(4); n > 0; n--) parts.splice(draw(parts.length), draw(6), pick(WORDS), pick(["", " "]));
  return parts.slice(draw(2) * draw(parts.length)).join("");
}

function stretch(text) {
  const start = draw(text.length);
  const run = draw(3) ? text.slice(start, start + 1 + draw(pick([1, 3, 25]))) : pick([..." \n[(*`|-_0"]);
  return text.slice(0, start) + run.repeat(pick(STRETCHES) / run.length) + text.slice(start + draw(3));
}

const makeNode = () => ({ classList: { add() {} }, style: { setProperty() {} }, append() {} });
const readScript = (name) => readFileSync(new URL(`../../src/somatlas/page/assets/${name}.js`, import.meta.url), "utf8");
const exported = "{ RowStore, QueryError, writePolarsFilter, stripMarkdown, setMarkdown, readRanges }";
const source = `${SCRIPTS.map(readScript).join("\n")}\nreturn ${exported};`;
const page = new Function("document", source)({ createElement: makeNode });

const columns = {
  town: { kind: "text", cells: ["York", "New York", ""] },
  "mass (g)": { kind: "number", unit: "g", cells: ["1 g", "NA", "2 g"], numbers: [1, NaN, 2], blanks: ["NA"] },
  paid: { kind: "date", cells: ["2024-03-01", "", "2024-03-02"], numbers: [19783, NaN, 19784] },
  at: { kind: "time", cells: ["9:30", "10:00", ""], numbers: [9.5, 10, NaN] },
  took: { kind: "duration", cells: ["1:00", "2:00", ""], numbers: [60, 120, NaN] },
  size: { kind: "number", cells: ["big", "small", ""], numbers: [2, 1, NaN], levels: [["small", 1], ["big", 2]] },
  id: { kind: "number", cells: ["1234567890123456789", "7", ""] },
};
const names = Object.keys(columns);
const places = { names, units: [0, 1, -1], distances: [0.1, 0.2, NaN] };
const store = new page.RowStore(places, (j) => ({ name: names[j], ...columns[names[j]] }));

async function search(query) {
  const { marks, tree } = await store.find(query, () => ({ labels: [0, 1], clusters: [{ name: "A" }, { name: "B" }] }));
  if (!/^[01],[01],[01]$/.test(marks)) throw new Error(`The marks are ${marks}.`);
  await page.writePolarsFilter(tree, null, names);
}

const TARGETS = [
  [QUERIES, search],
  [QUERIES, search],
  [TEXTS, (text) => [page.stripMarkdown(text), page.setMarkdown(text, (plain) => [plain])]],
  [["3-7,12,20-21"], (text) => page.readRanges(text, 10000)],
];

const outcomes = { answered: 0, refused: 0, faults: 0 };
for (let number = 0; number < count; number++) {
  const [sound, use] = pick(TARGETS);
  const damaged = draw(2) ? replaceWords(pick(sound)) : pick(sound);
  const text = damaged && draw(10) === 0 ? stretch(damaged) : replaceWords(pick(sound));
  const shown = JSON.stringify(text.slice(0, 2000).replace(/([^]{1,25}?)\1{30,}/, "<$1 ...>").slice(0, 200));
  if (text.length > 1000) console.error(shown); // a hang leaves it last
  const start = process.cpuUsage();
  const error = await (async () => use(text))().then(() => null, (thrown) => thrown);
  const seconds = process.cpuUsage(start).user / 1e6;
  const isFault = seconds > mostSeconds || (error && !(error instanceof page.QueryError));
  outcomes[isFault ? "faults" : error ? "refused" : "answered"]++;
  if (!isFault) continue;
  console.log(`${seconds.toFixed(1)} s\t${error?.stack.split("\n", 2).join("").slice(0, 150) ?? ""}\t${shown}`);
}
console.log(JSON.stringify(outcomes));
