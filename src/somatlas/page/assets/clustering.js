// The clusters as the user has edited them: a cut of the slider, with merges and names. Each cut keeps its own edits.
//
// A `state` is never changed. It has the index `at` of the cut that is shown, and the `edited` cuts as { map, count,
// clusters, part_names }, as in the file, with the last edited one first.

const MOST_UNDONE = 100;
const SAME_ROWS = 0.9; // the Jaccard index from which a cluster at another count takes over a name

class Clustering {
  constructor({ cuts, edits, hits, weights, noun = "row" }, onChange) {
    Object.assign(this, { cuts, hits, weights, noun, onChange, opening: edits });
    const first = cuts.findIndex((cut) => cut.key === edits.map);
    this.hues = new Map([[cuts[first], range(edits.count)]]);
    for (const step of [1, -1]) {
      for (let i = first + step; cuts[i]; i += step)
        this.hues.set(cuts[i], this.inheritedHues(cuts[i], cuts[i - step]));
    }
    Object.assign(this, { past: [], future: [], first: this.stateOf(edits) });
    this.enter(this.first, false);
    this.saved = this.openingText = this.text();
  }

  /** Each colour passes to the cluster that takes over most rows, so that regions keep theirs as the slider moves. */
  inheritedHues(cut, neighbour) {
    const before = this.hues.get(neighbour);
    const overlaps = new Map();
    cut.labels.forEach((label, unit) => {
      const pair = label * before.length + neighbour.labels[unit];
      overlaps.set(pair, (overlaps.get(pair) ?? 0) + this.hits[unit]);
    });
    const hues = cut.descriptions.map(() => -1);
    for (const [pair] of [...overlaps].sort((a, b) => b[1] - a[1])) {
      const [label, hue] = [Math.floor(pair / before.length), before[pair % before.length]];
      if (hues[label] < 0 && !hues.includes(hue)) hues[label] = hue;
    }
    const free = range(hues.length).filter((hue) => !hues.includes(hue));
    return hues.map((hue) => (hue < 0 ? free.shift() : hue));
  }

  stateOf({ map, count, clusters, part_names, others = [] }) {
    const isOffered = (own) => this.cuts.some((cut) => cut.key === own.map);
    const edited = [{ map, count, clusters, part_names }, ...others].filter(isOffered).filter(isWorkedOn);
    return { at: this.cuts.findIndex((cut) => cut.key === map), edited };
  }

  enter(state, tell = true) {
    [this.state, this.cut] = [state, this.cuts[state.at]];
    this.own = state.edited.find(({ map }) => map === this.cut.key) ?? this.inheritedNames(state.edited[0]);
    this.adopt(this.own.clusters);
    if (tell) this.onChange();
  }

  /** A cut without edits of its own takes the names of the clusters that are nearly the same in the `source`. */
  inheritedNames(source) {
    const { cut, hits } = this;
    const clusters = cut.descriptions.map((_, k) => ({ name: "", from: [k] }));
    const labels = source && this.cuts.find(({ key }) => key === source.map).labels;
    const sizes = clusters.map(() => 0);
    cut.labels.forEach((k, unit) => (sizes[k] += hits[unit]));
    for (const { name, from } of source?.clusters.filter((cluster) => cluster.name) ?? []) {
      const shared = clusters.map(() => 0);
      labels.forEach((part, unit) => from.includes(part) && (shared[cut.labels[unit]] += hits[unit]));
      const [k, size] = [shared.indexOf(greatest(shared)), sum(shared)];
      if (shared[k] >= SAME_ROWS * (size + sizes[k] - shared[k])) clusters[k].name = name;
    }
    return { map: cut.key, count: clusters.length, clusters };
  }

  /** Go to a state by a step that can be undone. */
  advance(state, said) {
    this.past = [...this.past, this.state].slice(-MOST_UNDONE);
    [this.future, this.said] = [[], said];
    this.enter(state);
  }

  edit(clusters, said, partNames = this.own.part_names) {
    const count = this.cut.descriptions.length;
    const weightOf = ({ from }) => sum(from.map((part) => this.partWeights[part]));
    // Clusters are numbered by falling weight. A cut that is as Python numbered it keeps its numbers.
    const order = clusters.length < count ? (a, b) => weightOf(b) - weightOf(a) : (a, b) => a.from[0] - b.from[0];
    if (clusters.length !== this.clusters.length) clusters.sort(order);
    const part_names = clusters.length < count && partNames?.some(Boolean) ? partNames : undefined;
    const others = this.state.edited.filter(({ map }) => map !== this.cut.key);
    this.advance({ at: this.state.at, edited: [{ map: this.cut.key, count, clusters, part_names }, ...others] }, said);
  }

  /** Undo, from the past to the future, or redo. */
  travel(from, to) {
    if (!from.length) return;
    to.push(this.state);
    this.said = "";
    this.enter(from.pop());
  }

  reset() {
    this.advance(this.first, "All edits were reset. Undo brings them back.");
  }

  /** Take over the content of an edits file. */
  load(edits) {
    this.advance(this.stateOf(edits), "");
  }

  /** `groups` are { name, from }, as in the file. */
  adopt(groups) {
    const { cut } = this;
    const parts = cut.descriptions.map(() => []);
    cut.labels.forEach((label, unit) => parts[label].push(unit));
    const weightOf = (units) => sum(units.map((unit) => this.weights[unit]));
    const whole = sum(this.weights);
    this.partWeights = parts.map(weightOf);
    this.clusters = groups.map(({ name, from }) => {
      const units = from.flatMap((part) => parts[part]);
      const joined = (texts, joint) => from.map((part) => texts[part]).join(joint);
      // What holds for every part holds for their union. Python describes it afresh when the edits are applied.
      const shared = cut.traits[from[0]].filter((trait) => from.every((part) => cut.traits[part].includes(trait)));
      return {
        name,
        from,
        units,
        size: sum(units.map((unit) => this.hits[unit])),
        share: weightOf(units) / whole,
        colour: clusterColour(this.hues.get(cut)[from[0]]),
        description: (from.length > 1 && shared.join(", ")) || joined(cut.descriptions, "; or "),
        caption: name || joined(cut.captions, " or "),
        evidence: from.length > 1 ? "" : cut.evidence[from[0]],
      };
    });
    this.labels = new Int32Array(cut.labels.length);
    this.clusters.forEach(({ units }, k) => units.forEach((unit) => (this.labels[unit] = k)));
  }

  groups() {
    return this.clusters.map(({ name, from }) => ({ name, from }));
  }

  slideTo(index) {
    this.said = "";
    this.enter({ ...this.state, at: index });
  }

  rename(k, name) {
    this.edit(this.groups().with(k, { name: name.trim(), from: this.clusters[k].from }), "");
  }

  /** Returns the merged cluster's number. */
  merge(k, other) {
    const pair = [this.clusters[k], this.clusters[other]];
    const partNames = this.cut.descriptions.map((_, part) => this.own.part_names?.[part] ?? "");
    for (const { name, from } of pair) if (from.length === 1) partNames[from[0]] = name;
    const name = pair
      .map((cluster) => cluster.name)
      .filter(Boolean)
      .join(" + ");
    const from = pair.flatMap((cluster) => cluster.from).sort((a, b) => a - b);
    this.edit(this.groups().with(k, { name, from }).toSpliced(other, 1), `Merged ${k} with ${other}.`, partNames);
    return this.labels[pair[0].units[0]];
  }

  /** The parts get their own names back. A name that was given to the whole stays with its largest part without one. */
  split(k) {
    const { name, from } = this.clusters[k];
    const parts = from.map((part) => ({ name: this.own.part_names?.[part] ?? "", from: [part] }));
    const pieces = (texts) => String(texts.flatMap((text) => (text ? text.split(" + ") : [])).sort());
    const heir = parts.find((part) => !part.name);
    if (heir && pieces([name]) !== pieces(parts.map((part) => part.name))) heir.name = name;
    this.edit(this.groups().toSpliced(k, 1, ...parts), `Unmerged ${k}.`);
  }

  /** The edits file, with a line for each cluster. The edits at other counts follow those that are shown. */
  text() {
    const { format, version } = this.opening;
    const { map, count, part_names } = this.own;
    const head = JSON.stringify({ format, version, map, count }, null, 2).slice(0, -2);
    const list = (items) => `[\n${items.map((item) => `    ${JSON.stringify(item)}`).join(",\n")}\n  ]`;
    const others = this.state.edited.filter((own) => own.map !== map && isWorkedOn(own));
    const entries = [
      head,
      `  "clusters": ${list(this.groups())}`,
      part_names && `  "part_names": ${JSON.stringify(part_names)}`,
      others.length && `  "others": ${list(others)}`,
    ];
    return `${entries.filter(Boolean).join(",\n")}\n}\n`;
  }

  layer() {
    const { clusters, labels } = this;
    const entry = ({ colour, name, description, size }, k) => [
      colour,
      `${k} · ${counted(size, this.noun)} · ${name || description}`,
    ];
    return {
      title: "Clusters",
      note: `Like ${this.noun}s lie close together. Faded cells hold no ${this.noun}s.`,
      colourOf: (unit, theme) => mix(clusters[labels[unit]].colour, theme.card, this.hits[unit] ? 0 : 0.5),
      describe: () => "",
      legend: () => ({ entries: clusters.map(entry) }),
    };
  }
}

const isWorkedOn = ({ clusters }) => clusters.some(({ name, from }, k) => name || from.length > 1 || from[0] !== k);
