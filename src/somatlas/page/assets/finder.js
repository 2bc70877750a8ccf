// Finding documents by their words and by their other columns.

const MOST_OFFERED_VALUES = 300;
const MOST_MARKED_WORDS = 300;
const RANGES = 5;
const BM25 = { saturation: 1.2, lengthWeight: 0.75 };
const WORD_EDGE = "[\\p{sc=Latin}\\p{sc=Cyrillic}\\p{sc=Greek}\\p{N}]";

class Finder {
  constructor(collection, library, clustering) {
    const { units, facets, word, invisible, runs } = collection;
    Object.assign(this, { size: units.length, collection, facets, library, word: new RegExp(word, "gv") });
    this.columns = [...this.listColumns(), ...listPlaceColumns(() => units, () => clustering)];
    this.invisible = new RegExp(invisible, "g");
    this.runs = runs.map(([script, letter, size]) => [new RegExp(script, "v"), new RegExp(letter, "gv"), size]);
  }

  /** The columns that a condition may name. Those that are no filter are read from the texts when they are needed. */
  listColumns() {
    const { titles, titled, fields, title_name: title, text_name: text } = this.collection;
    const offer = (name, load) => {
      let loaded;
      return { name, load: async () => (loaded ??= await load()) };
    };
    const ofFacet = ({ title: name, names, values, lengths, kind, unit }) =>
      names
        ? { ...describeColumn(name, names), codes: values, lengths }
        : { name, kind, unit, numbers: Float64Array.from(values), cells: Array.from(values, (own) => spellCell(own, kind)) };
    const ofTexts = (name, pick) =>
      offer(name, async () => {
        if (this.library.cut) throw new QueryError(`This page holds the texts cut short, so it cannot search ${name}.`);
        const cells = [];
        for (let doc = 0; doc < this.size; doc++) cells.push(pick(await this.library.text(doc)));
        return describeColumn(name, cells);
      });
    const ofTitles = (name) => offer(name, () => describeColumn(name, titles().map((own, doc) => (titled[doc] ? own : ""))));
    return [
      ...this.facets.map((facet) => ({ ...offer(facet.title, () => ofFacet(facet)), isListed: Boolean(facet.names) })),
      ...fields.map((name, i) => ofTexts(name, ({ cells }) => cells[i])),
      ...[title, "title"].map((name) => ({ ...ofTitles(name), isAdded: true })),
      ...[text, "text"].map((name) => ({ ...ofTexts(name, ({ body }) => body), isAdded: true })),
    ];
  }

  /**
   * The documents that match the query and, in each column, one of the `filters`.
   * Returns their `marks`, their BM25 `scores`, a `pattern` for the words that were found, and `notes` on the query.
   */
  async find(query, filters) {
    const search = { scores: new Float32Array(this.size), words: [], notes: [] };
    const markLeaf = async (node, isWanted) => {
      const own = isWanted ? search : { ...search, scores: new Float32Array(this.size), words: [] };
      if (!node.column) return this.markWords(node, own);
      if (node.operator === ":") own.words.push(...this.runsOf(node.value));
      return markCondition(await node.column.load(), node, this.size, search.notes);
    };
    const marks = query
      ? await evaluateQuery(parseQuery(query, this.columns, search.notes), markLeaf)
      : new Uint8Array(this.size).fill(1);
    for (const own of Map.groupBy(filters, ({ facet }) => facet).values()) {
      this.marksOf(own[0].facet, (value) => own.some(({ test }) => test(value))).forEach((mark, doc) => (marks[doc] &= mark));
    }
    return { marks, scores: search.scores, notes: search.notes, pattern: this.patternOf(search.words) };
  }

  runsOf(text) {
    return text.normalize("NFKC").replace(this.invisible, "").toLowerCase().match(this.word) ?? [];
  }

  /** A term that is a filter's value, such as card_arrival, finds that value, unless it is also a word of the texts. */
  async markWords(term, search) {
    const runs = this.runsOf(term.text);
    const valued = await this.findValue(term.text);
    const { plain } = await this.library.vocabulary();
    if (valued && !term.isQuoted && !(runs.length === 1 && plain.includes(folded(term.text)))) return valued.marks;
    if (!runs.length) throw new QueryError(`${quoteTyped(term.text)} has no word to search for.`);
    const marks = await this.holders(term, runs, search);
    const more = valued ? sum(valued.marks.map((mark, doc) => mark && !marks[doc])) : 0;
    if (more) search.notes.push(`${valued.condition} finds ${counted(more, "document")} without it in the text.`);
    return marks;
  }

  /** The `marks` of the documents that have this value in any filter, and a `condition` that says so; or null. */
  async findValue(text) {
    const [marks, names] = [new Uint8Array(this.size), []];
    for (const offered of this.columns.filter(({ isListed }) => isListed)) {
      const column = await offered.load();
      const fits = testCells(column, "=", { parts: [folded(text)] });
      if (!fits.includes(1)) continue;
      markRows(column, fits, marks);
      names.push(column.name);
    }
    return names.length ? { marks, condition: names.map((name) => `${name}="${text}"`).join(" OR ") } : null;
  }

  marksOf({ values, lengths }, test) {
    const marks = new Uint8Array(this.size);
    for (let doc = 0, at = 0; doc < this.size; doc++) {
      for (const end = at + (lengths?.[doc] ?? 1); at < end; at++) if (test(values[at])) marks[doc] = 1;
    }
    return marks;
  }

  /** The marks of the documents that hold every word of a term, or its phrase. Their scores are added up. */
  async holders({ text, isQuoted }, runs, search) {
    const vocabulary = await this.library.vocabulary();
    const how = isQuoted ? "exact" : text.endsWith("*") ? "start" : "forms";
    const marks = new Uint8Array(this.size).fill(1);
    const frequencies = [];
    for (const [i, run] of runs.entries()) {
      for (const words of this.wordsFor(run, how === "start" && i < runs.length - 1 ? "forms" : how, vocabulary)) {
        const note = `No document has ${quoteTyped(run)}.`;
        if (!words.length && !search.notes.includes(note)) search.notes.push(note);
        const texts = this.isUnspaced(run)
          ? [run]
          : words.slice(0, MOST_MARKED_WORDS).map((word) => vocabulary.words[word]);
        search.words.push(...texts);
        frequencies.push(await this.library.count(words, new Float32Array(this.size)));
        frequencies.at(-1).forEach((count, doc) => (marks[doc] &= count > 0));
      }
    }
    if (isQuoted && frequencies.length > 1) await this.keepPhrase(runs, marks, search.notes);
    const { lengths } = vocabulary;
    const { saturation, lengthWeight } = BM25;
    const meanLength = sum(lengths) / this.size;
    for (const counts of frequencies) {
      const holding = sum(counts.map((count) => count > 0));
      const rarity = Math.log(1 + (this.size - holding + 0.5) / (holding + 0.5));
      counts.forEach((count, doc) => {
        const half = saturation * (1 - lengthWeight + (lengthWeight * lengths[doc]) / meanLength);
        if (marks[doc]) search.scores[doc] += (rarity * count) / (count + half);
      });
    }
    return marks;
  }

  /** The index knows no order, so the documents that hold all the words are read. */
  async keepPhrase(runs, marks, notes) {
    const joint = `[^\\p{L}\\p{N}]${runs.some((run) => this.isUnspaced(run)) ? "*" : "+"}`;
    const words = runs.map((run) => escapePattern(folded(run))).join(joint);
    const phrase = new RegExp(`(?<!${WORD_EDGE})${words}(?!${WORD_EDGE})`, "u");
    const { cut } = this.library;
    if (cut) notes.push(`A phrase is looked for only in the first ${counted(cut, "character")} of each text.`);
    for (let doc = 0; doc < this.size; doc++) {
      if (!marks[doc]) continue;
      const { body, cells } = await this.library.text(doc);
      const parts = [this.collection.titles()[doc], body, ...cells];
      marks[doc] = parts.some((part) => phrase.test(folded(part.replace(this.invisible, ""))));
    }
  }

  /** Lists of the index's words, of each of which a document must hold one. */
  wordsFor(run, how, { words, plain, forms }) {
    const where = (list, test) => list.reduce((all, own, word) => (test(own) && all.push(word), all), []);
    const [, letter, size] = this.runs.find(([script]) => script.test(run)) ?? [];
    if (letter) {
      const letters = run.match(letter);
      if (letters.length < size) return [where(words, (word) => word.includes(run))];
      const groups = range(letters.length - size + 1).map((i) => letters.slice(i, i + size).join(""));
      return groups.map((group) => where(words, (word) => word === group));
    }
    const wanted = folded(run).normalize("NFC");
    if (how === "exact") return [where(plain, (word) => word === wanted)];
    // Words in katakana are joined into compounds without a space.
    if (/^\p{sc=Katakana}/u.test(run)) return [where(words, (word) => word.includes(run))];
    const own = new Set(where(plain, (word) => word === wanted).map((word) => forms[word]));
    // A word that no document has may be one that is still being typed. One letter would start too many.
    if (how === "start" || (!own.size && wanted.length > 1)) {
      const longer = where(plain, (word) => word.startsWith(wanted));
      if (longer.length || how === "start") return [longer];
      for (const word of where(plain, (word) => word.length > 3 && `${word}s` === wanted)) own.add(forms[word]);
    }
    return [where(forms, (form) => own.has(form))];
  }

  isUnspaced(text) {
    return this.runs.some(([script]) => script.test(text));
  }

  patternOf(found) {
    const [edge, words] = [WORD_EDGE, [...new Set(found)].map(escapePattern)];
    const [unspaced, spaced] = [true, false].map((kind) =>
      words.filter((word) => this.isUnspaced(word) === kind).sort((a, b) => b.length - a.length),
    );
    const parts = [...unspaced, ...(spaced.length ? [`(?<!${edge})(?:${spaced.join("|")})(?!${edge})`] : [])];
    // The index has the Thai and Lao vowel am as two signs, and texts have it as one.
    const either = parts.join("|").replace(/\u0e4d\u0e32|\u0ecd\u0eb2/g, "(?:$&|[\u0e33\u0eb3])");
    return either ? new RegExp(`(${either})`, "iu") : null;
  }
}

const spellCell = (value, kind) => (Number.isNaN(value) ? "" : kind === "number" ? String(value) : spell(value, { kind }, 0));

/** The filters to offer for a column, as { facet, text, size, test }: its commonest values, or ranges of equal size. */
function filtersOf(facet) {
  const { names, values } = facet;
  if (names) {
    const sizes = names.map(() => 0);
    for (const value of values) sizes[value]++;
    const commonest = range(names.length).sort((a, b) => sizes[b] - sizes[a]);
    const offered = commonest.slice(0, MOST_OFFERED_VALUES).sort((a, b) => a - b);
    return offered.map((i) => ({ facet, text: names[i], size: sizes[i], test: (value) => value === i }));
  }
  const known = values.filter((value) => !Number.isNaN(value)).sort();
  const lows = [...new Set(range(RANGES).map((i) => known[Math.floor((i * known.length) / RANGES)]))];
  return lows.map((low, i) => {
    const test = (value) => value >= low && !(value >= lows[i + 1]);
    const own = known.filter(test);
    const ends = new Set([low, own.at(-1)].map((end) => spell(end, facet, (known.at(-1) - known[0]) / 50)));
    return { facet, text: [...ends].join(" to "), size: own.length, test };
  });
}
