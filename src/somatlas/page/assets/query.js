// The search language of every page: a recursive-descent parser, and the evaluation of its tree.
//
//   query     = all { OR all }
//   all       = term { [AND] term }
//   term      = NOT term | "(" query ")" | condition | words
//   condition = column operator value | value "<" column ["<" value] | column, with its test in words
//
// A node is { any }, { all }, { not }, { column, operator, value, isQuoted } or { text, isQuoted }.

const OPERATORS = { "==": "=", "<>": "!=", "≠": "!=", "=>": ">=", "≥": ">=", "=<": "<=", "≤": "<=" };
const OPERATOR = /==|!=|<>|<=|>=|=<|=>|[=<>:≠≤≥]/y;
const QUOTED = /"((?:[^"]|"")*)"|`([^`]*)`|'([^']*)'(?=$|[\s),\]=!<>:])/y;
const BARE_WORD = /(?:(?!!=|&&|\|\|)[^\s()"=<>≠≤≥])+/y;
const BARE_VALUE = /\d{4}-\d\d-\d\d \d\d?:\d\d[\d:.]*|\p{Sc} \d[\d.,]*|\d[\d.,]* [%\p{Sc}]|(?:\([^\s()]*\)|(?!&&|\|\|)[^\s()"])+/uy;
const LISTED_VALUE = /[^\s,()[\]"]+/y;
// Tests in words, as the clusters' descriptions and SQL write them.
const WORDED_OPERATORS = {
  ...{ exactly: "=", contains: ":", "at least": ">=", "at most": "<=" },
  ...{ under: "<", below: "<", before: "<", "less than": "<" },
  ...{ over: ">", above: ">", after: ">", "more than": ">", "greater than": ">" },
};
const WORDED_OPERATOR = new RegExp(`(${Object.keys(WORDED_OPERATORS).join("|")})(?=\\s)`, "iy");
const FOREIGN_OPERATOR = /^\s+(?:not\s+)?(?:like\s+["'%]|~)/i;
const LONGEST_COLUMN_NAME = 300;
const LONGEST_QUERY = 10000; // each word of it takes a pass over the rows
const DEEPEST_NESTING = 100;
// Letters that Unicode does not take apart into a base and an accent.
const PLAIN_LETTERS = { ø: "o", æ: "ae", œ: "oe", ß: "ss", đ: "d", ð: "d", ł: "l", þ: "th", ı: "i", ħ: "h", ς: "σ", "’": "'" };
const SPECIAL_LETTER = new RegExp(`[${Object.keys(PLAIN_LETTERS).join("")}]`, "g");

/** A query that cannot be answered. Its message is shown to whoever typed it. */
class QueryError extends Error {}

/** Text in lower case and without accents. */
function folded(text) {
  if (/^[ -~]*$/.test(text)) return text.toLowerCase().trim();
  const unaccented = text.normalize("NFKD").replace(/[\u0300-\u036f]/g, "");
  return unaccented
    .toLowerCase()
    .replace(SPECIAL_LETTER, (letter) => PLAIN_LETTERS[letter])
    .trim();
}

const escapePattern = (text) => text.replace(/[\\.+*?()|[\]{}^$]/g, "\\$&");
const quoteTyped = (text) => `“${shorten(text, 40)}”`;
const makeNameKey = (name) => folded(name).replace(/[\s_]+/g, "_");

class QueryParser {
  /**
   * `columns` are objects with a `name`. Of two whose names differ only in spelling, the first is preferred. One that
   * `isAdded` by the page has an everyday word for a name. Remarks on how the text was read are added to `notes`.
   */
  constructor(text, columns, notes) {
    this.notes = notes;
    this.text = text.replace(/[“”„«»]/g, '"');
    this.columns = columns;
    this.byName = new Map(columns.toReversed().map((column) => [column.name, column]));
    this.byKey = new Map(columns.toReversed().map((column) => [makeNameKey(column.name), column]));
    this.longestKey = greatest([...this.byKey.keys()].map((key) => key.length));
    this.at = 0;
    this.isLookingAhead = false;
  }

  parse() {
    if (this.text.length > LONGEST_QUERY)
      throw new QueryError(`The search is longer than the limit of ${counted(LONGEST_QUERY, "character")}.`);
    const tree = this.readAny(0);
    if (this.at < this.text.length) throw new QueryError("There is a “)” without a “(”.");
    return tree;
  }

  /** Skip spaces, and consume a sticky pattern if it stands next. */
  take(pattern) {
    while (/\s/.test(this.text[this.at] ?? "")) this.at++;
    pattern.lastIndex = this.at;
    const match = pattern.exec(this.text);
    if (match) this.at = pattern.lastIndex;
    return match;
  }

  peek(pattern) {
    const start = this.at;
    const match = this.take(pattern);
    if (match) this.at = start;
    return match;
  }

  readAny(depth) {
    if (depth > DEEPEST_NESTING) throw new QueryError("The search is nested too deeply.");
    const any = [this.readAll(depth)];
    while (this.take(/or(?=$|[\s("])|\|\|?/iy)) any.push(this.readAll(depth));
    return any.length > 1 ? { any } : any[0];
  }

  readAll(depth) {
    const all = [this.readTerm(depth)];
    while (!this.peek(/$|\)|\||or(?=$|[\s("])/iy)) {
      this.take(/and(?=$|[\s("])|&&?/iy);
      all.push(this.readTerm(depth));
    }
    return all.length > 1 ? { all } : all[0];
  }

  readTerm(depth) {
    if (depth > DEEPEST_NESTING) throw new QueryError("The search is nested too deeply.");
    if (this.peek(/$/y)) throw new QueryError("The search ends too early: a word or a condition must follow.");
    const condition = this.readCondition();
    if (condition) return condition;
    if (this.takeNegation()) return { not: this.readTerm(depth + 1) };
    if (!this.take(/\(/y)) return this.readWords();
    const inner = this.readAny(depth + 1);
    if (!this.take(/\)/y)) throw new QueryError("There is a “(” without a “)”.");
    return inner;
  }

  /** A small "not" is a word, as in "card not working", except after "and" or "or" and before a condition. */
  takeNegation() {
    if (this.take(/NOT(?=$|[\s("])|!(?![=\s]|$)|-(?![\d\s.-]|$)/y)) return true;
    if (this.take(/(?<=\s(?:and|or)\s+)not(?=\s)/iy)) return true;
    const start = this.at;
    if (!this.take(/not(?=[\s(])/iy)) return false;
    if (this.peek(/\(/y) || this.peekCondition()) return true;
    this.at = start;
    this.notes.push("“not” is searched as a word. NOT in capitals leaves out what follows.");
    return false;
  }

  findColumn(name) {
    return this.byName.get(name.trim()) ?? this.byKey.get(makeNameKey(name));
  }

  readQuoted() {
    const match = this.take(QUOTED);
    if (!match && this.peek(/"/y)) throw new QueryError("A quotation mark is not closed.");
    return match && (match[1]?.replaceAll('""', '"') ?? match[2] ?? match[3]);
  }

  /** Return what `read` does. If that is nothing, it has consumed nothing. */
  attempt(read) {
    const start = this.at;
    const result = read();
    if (!result) this.at = start;
    return result;
  }

  /** What `readRest(column)` gives after the column whose name stands next. Of several names, the longest wins. */
  readAfterColumn(readRest) {
    const name = this.readQuoted();
    if (name !== null) {
      const column = this.findColumn(name);
      return column ? readRest(column) : this.peek(OPERATOR) && this.refuseColumn(name);
    }
    const start = this.at;
    const ahead = this.text.slice(start, start + LONGEST_COLUMN_NAME);
    const ends = [];
    for (const { index } of ahead.matchAll(/[=!<>:≠≤≥\s)]|$/g)) {
      if (makeNameKey(ahead.slice(0, index)).length > this.longestKey) break;
      ends.unshift(index);
    }
    for (const index of ends) {
      const column = this.findColumn(ahead.slice(0, index));
      this.at = start + index;
      const result = column && readRest(column);
      if (result) return result;
    }
    return null;
  }

  readCondition() {
    const readTest = (column) => this.readComparison(column) ?? this.readWordedTest(column);
    return this.attempt(() => this.readAfterColumn(readTest)) || this.attempt(() => this.readBoundFirst());
  }

  /** Whether a condition stands next. It looks no further, or each link of a chain would read all that follow it. */
  peekCondition() {
    const start = this.at;
    this.isLookingAhead = true;
    const condition = this.readCondition();
    this.isLookingAhead = false;
    this.at = start;
    return Boolean(condition);
  }

  readValue(column, operator, pattern = BARE_VALUE) {
    const quoted = this.readQuoted();
    const value = quoted ?? this.take(pattern)?.[0];
    if (value === undefined) throw new QueryError(`A value must follow ${quoteTyped(`${column.name} ${operator}`)}.`);
    return { column, operator, value, isQuoted: quoted !== null };
  }

  readComparison(column) {
    const typed = this.take(OPERATOR)?.[0];
    if (!typed) return null;
    if (this.peek(/[=<>]\s|==|[=<>]$/y)) throw new QueryError("The operators are =, !=, <, <=, >, >= and :.");
    return this.readValue(column, OPERATORS[typed] ?? typed);
  }

  /** Read `5 < x`, or `5 < x <= 10`. */
  readBoundFirst() {
    const [, value, typed] = this.take(/([-+\p{Sc}]*\d[^\s<>=≤≥]*)\s*([<>]=?|[≤≥])/uy) ?? [];
    if (!value) return null;
    const operator = (OPERATORS[typed] ?? typed).replace(/[<>]/, (sign) => (sign === "<" ? ">" : "<"));
    return this.readAfterColumn((column) => ({
      all: [{ column, operator, value, isQuoted: false }, this.readComparison(column)].filter(Boolean),
    }));
  }

  /** Read what follows the column in `x is a or b`, `x is missing`, `x not in (a, b)` or `x under 5`. */
  readWordedTest(column) {
    if (column.isAdded && !this.peek(/(?:[a-z]+\s*){0,2}[([]?\d/iy)) return null; // as in "the cluster is down"
    const hasVerb = this.take(/is(?=\s)/iy);
    const isNegated = this.take(/not(?=\s)/iy);
    let test = this.readList(column) ?? this.attempt(() => this.readRange(column));
    if (!test && hasVerb) test = this.readAlternatives(column);
    return test && isNegated ? { not: test } : test;
  }

  readList(column) {
    if (!this.take(/in\s*[([]/iy)) return null;
    const any = [];
    do any.push(this.readValue(column, "=", LISTED_VALUE));
    while (this.take(/,/y));
    if (!this.take(/[)\]]/y)) throw new QueryError('Write a list as in town in (York, "New York").');
    return { any };
  }

  readAlternatives(column) {
    if (this.take(/(?:missing|null|empty|blank)(?=$|[\s)])/iy)) return { column, operator: "=", value: "" };
    const any = [this.readValue(column, "=")];
    const readNext = () =>
      this.take(/or\s+(?![(\s-]|not\s)/iy) && !this.peekCondition() && any.push(this.readValue(column, "="));
    while (!this.isLookingAhead && this.attempt(readNext));
    return { any };
  }

  /** Read `under 5`, `above 0 and under 5`, `from 1 to under 5`, `between 1 and 5` or `5 or more`. */
  readRange(column) {
    const readBound = () => {
      const words = this.take(WORDED_OPERATOR)?.[1];
      return words && this.readValue(column, WORDED_OPERATORS[words.toLowerCase()]);
    };
    const first = readBound();
    if (first) return { all: [first, this.attempt(() => this.take(/and\s/iy) && readBound())].filter(Boolean) };
    const isSpan = this.take(/(?:from|between)(?=\s)/iy);
    if (!this.peek(/[^\s()]/y)) return null;
    const low = this.readValue(column, ">=");
    if (isSpan) return this.take(/(?:to|and)(?=\s)/iy) && { all: [low, readBound() ?? this.readValue(column, "<=")] };
    if (this.take(/or (?:more|later)\b/iy)) return low;
    return this.take(/or (?:less|fewer|earlier)\b/iy) && { ...low, operator: "<=" };
  }

  readWords() {
    const phrase = this.readQuoted();
    if (phrase === "") throw new QueryError("There is nothing between the quotation marks.");
    if (phrase !== null) return { text: phrase, isQuoted: true };
    const misplaced = this.take(/(?:AND|OR)(?=$|[\s("])|&&|\|\|?|\)/y) ?? this.take(OPERATOR);
    if (misplaced) throw new QueryError(`Something is missing before ${quoteTyped(misplaced[0])}.`);
    const [text] = this.take(BARE_WORD);
    if (this.findColumn(text) && FOREIGN_OPERATOR.test(this.text.slice(this.at)))
      throw new QueryError("Compare a column with =, !=, <, <=, >, >= or :, and join conditions with AND or OR.");
    // An address or a time of day has a colon too.
    const name = this.peek(/[=<>≠≤≥]|!=/y) ? text : text.match(/^(\p{L}[\p{L}\p{N}_]*):[^/\\]/u)?.[1];
    if (name) this.refuseColumn(name);
    if (this.findColumn(text) && this.peek(/\d/y))
      this.notes.push(`${quoteTyped(text)} is searched as a word. To test the column, put = or > after it.`);
    return { text, isQuoted: false };
  }

  refuseColumn(name) {
    const pairs = (text) => new Set(range(text.length + 1).map((i) => (text[i - 1] ?? " ") + (text[i] ?? " ")));
    const typed = pairs(makeNameKey(name));
    const likeness = (column) => {
      const own = pairs(makeNameKey(column.name));
      return [...own].filter((pair) => typed.has(pair)).length / (own.size + typed.size);
    };
    const nearest = this.columns.reduce((best, column) => (likeness(column) > likeness(best) ? column : best));
    const hint =
      likeness(nearest) >= 0.25
        ? `Did you mean ${quoteTyped(nearest.name)}?`
        : "To look for the text itself, put it in quotation marks.";
    throw new QueryError(`There is no column ${quoteTyped(name)}. ${hint}`);
  }
}

const parseQuery = (text, columns, notes) => new QueryParser(text, columns, notes).parse();

/** Return a 0 or 1 for each item. `markLeaf(node, isWanted)` gives a new array of those for a word or a condition. */
async function evaluateQuery(node, markLeaf, isWanted = true) {
  if (node.not) return (await evaluateQuery(node.not, markLeaf, !isWanted)).map((mark) => 1 - mark);
  const parts = node.any ?? node.all;
  if (!parts) return markLeaf(node, isWanted);
  const marks = await evaluateQuery(parts[0], markLeaf, isWanted);
  for (const part of parts.slice(1)) {
    const own = await evaluateQuery(part, markLeaf, isWanted);
    if (node.any) for (let i = 0; i < own.length; i++) marks[i] |= own[i];
    else for (let i = 0; i < own.length; i++) marks[i] &= own[i];
  }
  return marks;
}

/** The search box, with its help and the line for messages. */
class SearchBox {
  /** `find(query)` gives a result with `notes`, or null for no search. `onFound` gets it, or null after a fault. */
  constructor(find, onFound) {
    Object.assign(this, { find, onFound, input: byId("search"), turn: 0 });
    this.input.oninput = () => this.run();
    byId("search-help-button").onclick = ({ target }) => {
      target.ariaExpanded = byId("search-help").hidden;
      byId("search-help").hidden = !byId("search-help").hidden;
    };
  }

  get query() {
    return this.input.value.trim();
  }

  async run() {
    const turn = ++this.turn;
    byId("workspace").ariaBusy = true;
    const outcome = await this.find(this.query).catch((error) => error);
    if (turn !== this.turn) return; // more has been typed meanwhile
    this.hasFailed = outcome instanceof Error;
    this.input.ariaInvalid = this.hasFailed;
    byId("search-message").textContent = this.hasFailed ? outcome.message : [...new Set(outcome?.notes)].join(" ");
    byId("search-message").classList.toggle("fault", this.hasFailed);
    this.onFound(this.hasFailed ? null : outcome);
    byId("workspace").ariaBusy = false;
  }
}
