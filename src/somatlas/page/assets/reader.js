// The list of documents, and the one that is being read.

const LISTED_AT_ONCE = 40;
const SNIPPET = 170; // characters
const READ_AT_ONCE = 50_000;

/** Text as nodes, with what `pattern` finds marked. */
function marked(text, pattern) {
  return pattern ? text.split(pattern).map((part, i) => (i % 2 ? element("mark", {}, part) : part)) : [text];
}

/** The part of a text around its first match, or its start. */
function snippetOf(text, pattern) {
  const first = pattern ? text.search(pattern) : 0;
  const part =
    first > SNIPPET / 2 ? `…${text.slice(first - 40, first + 3 * SNIPPET).replace(/^\S{0,15}\s/, "")}` : text;
  return shorten(
    part
      .slice(0, 4 * SNIPPET)
      .replace(/\s+/g, " ")
      .trim()
      .toWellFormed(),
    SNIPPET,
  );
}

/** Join the lines of a paragraph that was wrapped for another width. Lists, tables and indented lines keep theirs. */
function reflowed(text) {
  const isFull = (line) => line.length >= 45 && !/^#|\S {3}|\t|\||[;{}]\s*$| = /.test(line);
  const goesOn = (line = "") => /^(?!\d+[.)] )[\p{L}\p{N}"'(&<$`[]/u.test(line);
  const lines = text.split(/\r\n?|\n/);
  return lines.map((line, i) => line + (isFull(line) && goesOn(lines[i + 1]) ? " " : "\n")).join("");
}

class Reader {
  /** It calls `onPoint(unit or -1)` for the document under the pointer, and `onLocate(unit)` to select a unit. */
  constructor(collection, library, clustering, { onPoint, onLocate, onTurn }) {
    Object.assign(this, collection, { library, clustering, onPoint, onLocate, onTurn, trail: [] });
    byId("more").onclick = () => this.extend()?.focus();
    byId("back").onclick = () => this.back();
  }

  /** List these documents. `pattern` finds the words to mark in them. */
  list(documents, pattern) {
    Object.assign(this, { documents, pattern, trail: [] });
    byId("document-list").replaceChildren();
    this.extend();
    this.turn(false);
  }

  /** List some more, and return the first of those. */
  extend() {
    const first = byId("document-list").children.length;
    const lines = this.documents.slice(first, first + LISTED_AT_ONCE).map((doc) => this.line(doc));
    byId("document-list").append(...lines);
    const left = this.documents.length - first - lines.length;
    byId("more").hidden = !left;
    byId("more").textContent = `Show ${Math.min(left, LISTED_AT_ONCE)} more of ${WHOLE.format(left)}`;
    return lines[0]?.firstChild;
  }

  titleOf(doc) {
    return this.titles()[doc] || "(empty)";
  }

  badgeOf(unit) {
    const k = this.clustering.labels[unit];
    return unit < 0
      ? element("b.badge.nowhere", { title: "In no topic" }, "–")
      : badge(k, this.clustering.clusters[k].colour);
  }

  line(doc, remark) {
    const unit = this.units[doc];
    const title = element(
      this.titled[doc] ? "b" : "span",
      { dir: "auto" },
      ...marked(shorten(this.titleOf(doc), 200), this.pattern),
    );
    const snippet = element("span.snippet", { dir: "auto" });
    const [enter, leave] = [() => this.onPoint(unit), () => this.onPoint(-1)];
    const events = {
      onclick: () => this.open(doc),
      onpointerenter: enter,
      onpointerleave: leave,
      onfocus: enter,
      onblur: leave,
    };
    const button = element("button.document", { ...events, value: doc }, this.badgeOf(unit), title);
    button.append(element("small", {}, remark), snippet);
    // Texts in files of their own are loaded only on a click.
    if (!this.library.folder && !remark) {
      this.library.text(doc).then(({ body }) => {
        const [line, nodes] = [snippetOf(stripMarkdown(body), this.pattern), this.titled[doc] ? snippet : title];
        const rest = this.titled[doc] ? withoutTitle(line, this.titleOf(doc)) : line || this.titleOf(doc);
        nodes.replaceChildren(...marked(rest, this.pattern));
      });
    }
    return element("li", {}, button);
  }

  turn(reading) {
    [byId("listing").hidden, byId("reader").hidden] = [reading, !reading];
    byId("selection-pane").scrollTop = 0;
    // On a narrow screen the pane lies below the map, and a short text leaves it higher than the list did.
    const { top } = byId("selection-pane").getBoundingClientRect();
    if (reading && (top < 0 || top > innerHeight / 2)) byId("selection-pane").scrollIntoView();
    this.onTurn();
  }

  open(doc) {
    if (!this.trail.length) this.scrolled = byId("selection-pane").scrollTop;
    this.trail.push(doc);
    return this.show(doc);
  }

  back() {
    const last = this.trail.pop();
    if (this.trail.length) return this.show(this.trail.at(-1));
    this.turn(false);
    byId("selection-pane").scrollTop = this.scrolled;
    byId("document-list").querySelector(`[value="${last}"]`)?.focus({ preventScroll: true });
  }

  async show(doc) {
    const unit = this.units[doc];
    const locate = element("button.link", { id: "locate", onclick: () => this.onLocate(unit) }, "Select its unit");
    byId("reader-title").replaceChildren(...marked(this.titled[doc] ? this.titleOf(doc) : "", this.pattern));
    rebuild(byId("reader-place"), [
      this.badgeOf(unit),
      `Row ${WHOLE.format(this.numbers[doc])}`,
      unit < 0 ? " · in no topic" : locate,
    ]);
    for (const id of ["fields", "body", "alike"]) byId(id).replaceChildren();
    byId("alike-heading").hidden = true;
    this.turn(true);
    byId("back").focus({ preventScroll: true });
    this.onPoint(unit);
    const { body, cells, alike, message } = await this.library.text(doc).catch((error) => error);
    if (doc !== this.trail.at(-1)) return;
    if (message) return byId("body").replaceChildren(element("p.fault", { role: "alert" }, message));
    const field = (cell, i) =>
      cell && element("div", {}, element("dt", {}, this.fields[i]), element("dd", {}, shorten(cell, 2000)));
    rebuild(byId("fields"), cells.map(field));
    this.write(body, READ_AT_ONCE);
    byId("alike-heading").hidden = !alike.length;
    byId("alike").replaceChildren(...alike.map(([other, cosine]) => this.line(other, `${cosine}%`)));
  }

  write(body, most) {
    const { cut } = this.library;
    const onclick = () => this.write(body, 10 * most);
    const more = body.length > most && element("button.link", { id: "read-on", onclick }, "Read on");
    const note =
      cut &&
      body.length >= cut &&
      element("p.note", {}, `This page holds only the first ${counted(cut, "character")}.`);
    const text = body.slice(0, most).toWellFormed();
    const mark = (part) => marked(part, text.length < 200_000 && this.pattern);
    const blocks = LOOKS_LIKE_MARKDOWN.test(text)
      ? setMarkdown(text, mark)
      : [element("p", { dir: "auto" }, ...mark(reflowed(text).replace(/^\n+/, "").trimEnd()))];
    rebuild(byId("body"), [...blocks, more, note]);
  }

  /** Save the listed documents, in the list's order. Their texts are read in the page's order, a block at a time. */
  async save(guards) {
    const { documents, clustering, library } = this;
    const named = clustering.clusters.some(({ name }) => name);
    const hasTitles = this.titled.includes(1);
    const lines = new Map();
    for (const doc of documents.toSorted((a, b) => a - b)) {
      const { body, cells } = await library.text(doc);
      const [unit, title] = [this.units[doc], this.titled[doc] ? this.titles()[doc] : ""];
      const k = clustering.labels[unit] ?? -1;
      const name = named ? [clustering.clusters[k]?.name ?? ""] : [];
      lines.set(doc, [...(hasTitles ? [title] : []), body, ...cells, this.numbers[doc], unit, k, ...name]);
    }
    const added = ["som_input_row", "som_unit", "som_cluster", ...(named ? ["som_cluster_name"] : [])];
    const header = [...(hasTitles ? [this.title_name] : []), this.text_name, ...this.fields, ...added];
    const name = library.cut ? "documents-cut-short.csv" : "selected-documents.csv";
    saveCsv(name, [header, ...documents.map((doc) => lines.get(doc))], guards);
  }
}

/** A Markdown file starts with its title. */
function withoutTitle(line, title) {
  return line.startsWith(title) ? line.slice(title.length).replace(/^[ =]+/, "") : line;
}
