// A document's text as elements. Markdown is set as such, and links are only named, since the page opens nothing.

const LOOKS_LIKE_MARKDOWN = /^ {0,3}(?:```|~~~|#{1,6} \S)|\*\*\w[^*\n]*\*\*|\[[^[\]\n]+\]\([^)\s]{1,2000}\)/m;
const INLINE_MARKUP =
  /``(.{1,500}?)``|`([^`\n]{1,500})`|\*\*(\S[^*]{0,500})\*\*|(?<![\w*])[*_](\w[^*_\n]{0,500})[*_](?![\w*])|!?\[([^\]\n]{0,500})\]\(([^)\s]{0,2000})[^)\n]{0,200}\)/g;
const LIST_ITEM = /^(\s*)([-*+]|\d+[.)]) +/;
const FENCE = /^\s*(`{3,}|~{3,})/;
const HEADING = /^ {0,3}#{1,6} +/;
const TABLE_RULE = /^\s*\|?(?:\s*:?-+:?\s*\|)+(?:\s*:?-+:?)?\s*$/;
const LONGEST_BLOCK = 50000; // characters. A longer one may have more parts than a call takes arguments.

/** The text without its marks, for a snippet. */
function stripMarkdown(text) {
  if (!LOOKS_LIKE_MARKDOWN.test(text)) return text;
  const unfenced = text.replace(/^ {0,3}(?:```.*|~~~.*|#{1,6} )/gm, "");
  return unfenced.replace(INLINE_MARKUP, (_, ...groups) => groups.slice(0, 5).find(Boolean) ?? "");
}

function setInline(text, mark) {
  if (text.length > LONGEST_BLOCK) return mark(text);
  const nodes = [];
  let at = 0;
  for (const match of text.matchAll(INLINE_MARKUP)) {
    const [whole, longCode, code = longCode, bold, italic, label, target] = match;
    nodes.push(...mark(text.slice(at, match.index)));
    if (code) nodes.push(element("code", {}, ...mark(code)));
    else if (bold || italic) nodes.push(element(bold ? "b" : "i", {}, ...setInline(bold ?? italic, mark)));
    else nodes.push(element("u", { title: target }, ...setInline(label, mark)));
    at = match.index + whole.length;
  }
  return [...nodes, ...mark(text.slice(at))];
}

function setTable([head, , ...body], mark) {
  const setRow = (line, tag) => {
    const cells = line.replace(/^\s*\||\|\s*$/g, "").split("|");
    return element("tr", {}, ...cells.map((cell) => element(tag, {}, ...setInline(cell.trim(), mark))));
  };
  const table = element("table", {}, setRow(head, "th"), ...body.map((line) => setRow(line, "td")));
  return element("div.scroll", { tabIndex: 0 }, table);
}

/** `mark(text)` gives the nodes of a stretch of plain text. */
function setMarkdown(text, mark) {
  const lines = text.split(/\r\n?|\n/);
  const blocks = [];
  let at = 0;
  const takeWhile = (goesOn) => {
    const start = at++;
    while (at < lines.length && goesOn(lines[at])) at++;
    return lines.slice(start, at);
  };
  const setCode = (own) => element("pre", { tabIndex: 0 }, ...mark(own.join("\n").trimEnd()));
  const setProse = (tag, words, style = {}) => element(tag, { dir: "auto", style }, ...setInline(words, mark));
  const isProse = (line) => line.trim() && ![LIST_ITEM, FENCE, HEADING, /^>|^(?:=+|-+)\s*$/].some((start) => start.test(line));
  const join = (own) => own.map((line) => line.trim()).join(" ");
  while (at < lines.length) {
    const line = lines[at];
    const [fence, item] = [line.match(FENCE)?.[1], line.match(LIST_ITEM)];
    if (/^[\s=*_-]*$/.test(line)) {
      at++;
    } else if (fence) {
      blocks.push(setCode(takeWhile((own) => !own.trim().startsWith(fence)).slice(1)));
      at++;
    } else if (HEADING.test(line) || /^(?:={3,}|-{3,})\s*$/.test(lines[at + 1] ?? "")) {
      blocks.push(setProse("h4", lines[at++].replace(HEADING, "")));
    } else if (item) {
      const words = join(takeWhile(isProse)).replace(/^[-*+] /, "• ");
      blocks.push(setProse("p.item", words, { "margin-left": `${Math.min(item[1].length, 12) / 2}em` }));
    } else if (/^(?: {4}|\t)/.test(line)) {
      blocks.push(setCode(takeWhile((own) => /^(?: {4}|\t|\s*$)/.test(own))));
    } else if (line.startsWith(">")) {
      blocks.push(setProse("blockquote", join(takeWhile((own) => own.startsWith(">")).map((own) => own.slice(1)))));
    } else if (line.includes("|") && TABLE_RULE.test(lines[at + 1] ?? "")) {
      const rows = takeWhile((own) => own.includes("|"));
      const isHuge = rows.length > LONGEST_BLOCK || rows.some((row) => row.length > LONGEST_BLOCK);
      blocks.push(isHuge ? setCode(rows) : setTable(rows, mark));
    } else {
      blocks.push(setProse("p", join(takeWhile(isProse))));
    }
  }
  return blocks;
}
