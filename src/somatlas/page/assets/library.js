// The texts and the word index, which documents.py has packed in blocks. Each is unpacked when it is first needed.

const MOST_KEPT_BLOCKS = 40;

/** The index of the last of the rising `starts` that is at most `value`. */
function blockOf(starts, value) {
  let [low, high] = [0, starts.length - 1];
  while (high - low > 1) {
    const middle = (low + high) >> 1;
    if (starts[middle] <= value) low = middle;
    else high = middle;
  }
  return low;
}

class Library {
  /** With a `folder`, the texts are in scripts there. A page from a disk may load those, but may not read files. */
  constructor({ starts, folder, key, cut }) {
    Object.assign(this, { starts, folder, key, cut, kept: new Map() });
  }

  /** A document's `body`, its `cells`, and those `alike` as [document, cosine in percent]. */
  async text(doc) {
    const i = blockOf(this.starts, doc);
    const { bodies, cells, alike, cosines } = await this.block(`texts-${i}`, () =>
      this.folder ? loadSideFile(this, i) : unpack(byId(`texts-${i}`).textContent),
    );
    const [at, width] = [doc - this.starts[i], alike.length / bodies().length];
    const others = range(width).map((rank) => [alike[at * width + rank], cosines[at * width + rank]]);
    return { body: bodies()[at], cells: cells.map((own) => own()[at]), alike: others.filter(([other]) => other >= 0) };
  }

  /** Every word in lower case, the same without accents as `plain`, and `forms`, which the forms of a word share. */
  vocabulary() {
    return (this.words ??= unpack(byId("words").textContent).then(({ words, forms, starts, lengths }) => {
      let form = 0;
      const plain = words().map((word) => (/^[ -~]*$/.test(word) ? word : folded(word).normalize("NFC")));
      return { words: words(), plain, starts, lengths, forms: Int32Array.from(forms, (step) => (form += step)) };
    }));
  }

  /** Add to `totals` how often each document has any of these words, given by their rising numbers. */
  async count(words, totals) {
    const { starts } = await this.vocabulary();
    for (const [i, own] of Map.groupBy(words, (word) => blockOf(starts, word))) {
      const { bounds, documents, counts } = await this.block(`index-${i}`, async () =>
        postings(await unpack(byId(`index-${i}`).textContent)),
      );
      for (const at of own.map((word) => word - starts[i])) {
        for (let entry = bounds[at]; entry < bounds[at + 1]; entry++) totals[documents[entry]] += counts[entry];
      }
    }
    return totals;
  }

  /** The blocks that were used last stay unpacked. One that failed is tried again. */
  block(name, load) {
    const block = this.kept.get(name) ?? load();
    this.kept.delete(name);
    this.kept.set(name, block);
    if (this.kept.size > MOST_KEPT_BLOCKS) this.kept.delete(this.kept.keys().next().value);
    block.catch(() => this.kept.delete(name));
    return block;
  }
}

function postings({ lengths, near, low, high, counts }) {
  const [bounds, documents] = [new Int32Array(lengths.length + 1), new Int32Array(near.length)];
  for (let word = 0, entry = 0, far = 0; word < lengths.length; word++) {
    bounds[word + 1] = bounds[word] + lengths[word];
    for (let doc = 0; entry < bounds[word + 1]; entry++) {
      doc += near[entry] < 255 ? near[entry] : 255 + low[far] + 256 * high[far++];
      documents[entry] = doc;
    }
  }
  return { bounds, documents, counts };
}
