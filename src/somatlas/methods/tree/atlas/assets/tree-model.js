// The tree and its edits. Each edit does what NeuralNTree's does, so that the saved steps give the same clusters.
//
// A state is never changed. It has `nodes` in post-order, each { label, cluster, vector, colour } with label -1 for a
// fork. A leaf's cluster is its label, or after a merge the lowest label of the leaves that were merged. It also has
// the `steps` that led to it, each held row's leaf in `units`, and the rows that were taught in `examples`.

const TEACHING_STEPS = 20;
const TEACHING_ROUNDS = 60;
const SPLIT_STARTS = 3;
const SPLIT_PASSES = 30;

/** Give each node its `left`, `right`, `parent`, `depth`, and the `leaves` below it. */
function linked(plain) {
  const nodes = plain.map(({ label, cluster = label, vector, colour }) => ({ label, cluster, vector, colour, parent: -1, depth: 0 }));
  const open = [];
  nodes.forEach((node, i) => {
    if (node.label < 0) {
      [node.left, node.right] = open.splice(-2);
      nodes[node.left].parent = nodes[node.right].parent = i;
    }
    node.leaves = node.label < 0 ? [...nodes[node.left].leaves, ...nodes[node.right].leaves] : [i];
    open.push(i);
  });
  // The leaves that a node speaks for: those below a fork, or all those of a leaf's cluster.
  const byCluster = Map.groupBy(nodes.at(-1).leaves, (leaf) => nodes[leaf].cluster);
  for (const node of nodes) {
    node.members = node.label < 0 ? node.leaves : byCluster.get(node.cluster);
    if (node.cluster !== node.label) node.colour = nodes[leafOf(nodes, node.cluster)].colour;
  }
  for (const node of nodes.toReversed()) if (node.parent >= 0) node.depth = nodes[node.parent].depth + 1;
  return nodes;
}

const pathTo = (nodes, node) => (node < 0 ? [] : [...pathTo(nodes, nodes[node].parent), node]);
const leafOf = (nodes, label) => nodes.findIndex((node) => node.label === label);
const labelsUnder = (nodes, node) => nodes[node].leaves.map((leaf) => nodes[leaf].label).sort((a, b) => a - b);
const clustersUnder = (nodes, node) =>
  [...new Set(nodes[node].leaves.map((leaf) => nodes[leaf].cluster))].sort((a, b) => a - b);

class TreeModel {
  /** `onChange` is called after every edit. */
  constructor(data, onChange) {
    Object.assign(this, { data, onChange, past: [], future: [], draft: null, cache: new WeakMap() });
    this.Vector = data.single ? Float32Array : Float64Array;
    this.width = data.vectors ? data.vectors.length / data.labels.length : 0;
    this.count = data.rows?.units.length ?? 0;
    this.features = data.features && this.Vector.from(data.features);
    const vector = (i) => data.vectors && this.Vector.from(data.vectors.subarray(i * this.width, (i + 1) * this.width));
    const nodes = linked(
      Array.from(data.labels, (label, i) => ({ label, cluster: data.clusters[i], vector: vector(i), colour: data.colours[i] })),
    );
    const exact = { sizes: data.sizes, weights: data.weights, units: data.rows?.units ?? [], exact: true };
    // The examples of earlier runs follow the held rows in `features`.
    const examples = data.features ? range(data.features.length / this.width - this.count) : [];
    const history = { names: data.names, steps: [], examples: examples.map((i) => this.count + i), forgotten: 0 };
    this.base = this.kept = { ...this.placed(nodes), ...exact, ...history };
  }

  /** What is shown: a move that is under way, or else the tree after the last edit. */
  get state() {
    return this.draft ?? this.kept;
  }

  row(row) {
    return this.features.subarray(row * this.width, (row + 1) * this.width);
  }

  /** What a row adds to the inertia in a cluster at `vector`. A sum over some features is scaled up to all. */
  cost(row, vector) {
    const { features, width } = this;
    const { metric } = this.data;
    const [cosine, manhattan] = [metric === "cosine", metric === "manhattan"];
    let total = 0;
    let ours = 0;
    let theirs = 0;
    let seen = 0;
    for (let j = 0, at = row * width; j < width; j++, at++) {
      const value = features[at];
      if (value !== value) continue;
      seen++;
      if (cosine) {
        total += value * vector[j];
        ours += value * value;
        theirs += vector[j] * vector[j];
      } else total += manhattan ? Math.abs(value - vector[j]) : (value - vector[j]) * (value - vector[j]);
    }
    if (cosine) return !ours ? NaN : theirs ? Math.max(0, 1 - total / Math.sqrt(ours) / Math.sqrt(theirs)) : 1;
    return manhattan ? ((total * width) / seen) ** 2 : (total * width) / seen;
  }

  /** Every row's cost. A move changes one vector, so only that is measured again. */
  costs(vector) {
    if (!this.cache.has(vector)) {
      const costs = new Float64Array(this.count);
      for (let row = 0; row < this.count; row++) costs[row] = this.cost(row, vector);
      this.cache.set(vector, costs);
    }
    return this.cache.get(vector);
  }

  /** The leaf that `costOf(node)` leads to. A tie goes to the left. */
  winner(nodes, costOf) {
    let node = nodes.length - 1;
    if (this.data.descends) {
      while (nodes[node].label < 0)
        node = nodes[node][costOf(nodes[node].right) < costOf(nodes[node].left) ? "right" : "left"];
      return node;
    }
    const { leaves } = nodes[node];
    let least = Infinity;
    node = leaves[0];
    for (let i = 0; i < leaves.length; i++) {
      const cost = costOf(leaves[i]);
      if (cost < least) {
        least = cost;
        node = leaves[i];
      }
    }
    return node;
  }

  clusterOf(row, nodes) {
    return nodes[this.winner(nodes, (i) => this.cost(row, nodes[i].vector))].label;
  }

  /** Place the held rows in a tree, and size its nodes by the rows that they stand for. */
  placed(nodes) {
    const { rows, rowCounts, rowWeights, descends } = this.data;
    const tables = nodes.map(({ label, vector }) => this.count && (label >= 0 || descends) && this.costs(vector));
    const [units, costs] = [new Int32Array(this.count).fill(-1), new Float64Array(this.count)];
    const [sizes, weights] = [new Float64Array(nodes.length), new Float64Array(nodes.length)];
    let [row, inertia] = [0, 0];
    const costOf = (node) => tables[node][row];
    for (; row < this.count; row++) {
      if (rows.units[row] < 0) continue;
      const leaf = (units[row] = this.winner(nodes, costOf));
      sizes[leaf] += rowCounts[row];
      weights[leaf] += rowWeights[row];
      inertia += rowWeights[row] * (costs[row] = costOf(leaf));
    }
    nodes.forEach(({ label, left, right }, i) => {
      if (label < 0) for (const totals of [sizes, weights]) totals[i] = totals[left] + totals[right];
    });
    return { nodes, units, costs, sizes, weights, inertia, exact: false };
  }

  after(state, step) {
    const steps = [...state.steps, step];
    if (step.do === "rename") return { ...state, names: state.names.with(step.cluster, step.name), steps };
    if (step.do === "merge") return { ...state, ...this.merge(state, step), steps };
    const { nodes, names = state.names, taught = [] } = this[step.do](state, step);
    const next = { ...this.placed(linked(nodes)), names, steps };
    const kept = state.examples.filter((row) => this.clusterOf(row, state.nodes) === this.clusterOf(row, next.nodes));
    next.examples = [...kept, ...taught];
    next.forgotten = state.forgotten + state.examples.length - kept.length;
    for (const node of next.nodes) {
      if (node.label >= 0) continue;
      const [left, right] = [next.weights[node.left], next.weights[node.right]];
      node.colour = mix(next.nodes[node.left].colour, next.nodes[node.right].colour, right / (left + right) || 0);
    }
    return next;
  }

  move({ nodes, weights }, { cluster, to }) {
    const leaf = leafOf(nodes, cluster);
    const [from, vector] = [nodes[leaf].vector, nodes[leaf].vector.slice()];
    for (const [title, value] of Object.entries(to)) {
      const i = this.data.distributions.findIndex((own) => own.title === title);
      const [{ first, height, stops, features }, { names }] = [this.data.columns[i], this.data.distributions[i]];
      vector.set(stops ? [features[stops.indexOf(value)]] : names.map((name) => height * (name === value)), first);
    }
    const above = pathTo(nodes, nodes[leaf].parent);
    const follow = (node, i) =>
      node.vector.map((own, j) => own + (weights[leaf] / weights[i] || 0) * (vector[j] - from[j]));
    const vectorOf = (node, i) => (i === leaf ? vector : above.includes(i) ? follow(node, i) : node.vector);
    return { nodes: nodes.map((node, i) => ({ ...node, vector: vectorOf(node, i) })) };
  }

  /** The leaves stay where they are, so the merged cluster has exactly the rows of its parts. */
  merge({ nodes, names }, { clusters }) {
    const united = nodes.map((node) => (clusters.includes(node.cluster) ? { ...node, cluster: clusters[0] } : node));
    const name = clusters.map((label) => names[label]).find(Boolean) ?? "";
    const renamed = names.map((own, label) => (clusters.includes(label) ? "" : own));
    return { nodes: linked(united), names: renamed.with(clusters[0], name) };
  }

  split({ nodes, names }, { cluster, into }) {
    const leaf = leafOf(nodes, cluster);
    const { vector, colour } = nodes[leaf];
    const halves = [
      { label: cluster, cluster: nodes[leaf].cluster, vector: this.Vector.from(into[0]), colour: mix(colour, 0x404040, 0.16) },
      { label: names.length, vector: this.Vector.from(into[1]), colour: mix(colour, 0xffffff, 0.4) },
    ];
    return { nodes: nodes.toSpliced(leaf, 1, ...halves, { label: -1, vector, colour }), names: [...names, ""] };
  }

  /** The nodes once a cluster has gone just far enough to win a row, if it can. */
  winning(nodes, cluster, row) {
    const leaf = leafOf(nodes, cluster);
    const [pulled, point] = [this.data.descends ? pathTo(nodes, leaf) : [leaf], this.row(row)];
    for (let step = 0; step <= TEACHING_STEPS; step++) {
      const pull = (own, j) => own + (step / TEACHING_STEPS) * (point[j] - own || 0);
      const next = nodes.map((node, i) => (pulled.includes(i) ? { ...node, vector: node.vector.map(pull) } : node));
      if (this.clusterOf(row, next) === cluster) return next;
    }
  }

  /** Keeps the cluster's earlier examples if it finds a place that wins all. Has no `nodes` if none wins the row. */
  teach({ nodes, examples }, { cluster, row: index }) {
    const taught = [this.data.indices.indexOf(index)];
    const wanted = [...examples.filter((row) => this.clusterOf(row, nodes) === cluster), ...taught];
    const forTheLast = this.winning(nodes, cluster, taught[0]);
    for (let round = 0, pulled = forTheLast; pulled && round < TEACHING_ROUNDS; round++) {
      const lost = wanted.find((row) => this.clusterOf(row, pulled) !== cluster);
      if (lost === undefined) return { nodes: pulled, taught };
      pulled = this.winning(pulled, cluster, lost);
    }
    return { nodes: forTheLast, taught };
  }

  /** Two means of a leaf's rows, the heavier first, or null. The starts are cuts across its widest features. */
  halves(leaf) {
    const { units, nodes } = this.state;
    const { rowWeights } = this.data;
    const rows = range(this.count).filter((row) => units[row] === leaf && rowWeights[row]);
    const weigh = (part, amount = () => 1) => sum(part.map((row) => rowWeights[row] * amount(row)));
    const meanOf = (part, measure = (value) => value) => {
      const [totals, masses] = [new Float64Array(this.width), new Float64Array(this.width)];
      for (const row of part) {
        this.row(row).forEach((value, j) => {
          if (value !== value) return;
          totals[j] += rowWeights[row] * measure(value, j);
          masses[j] += rowWeights[row];
        });
      }
      return Array.from(totals, (total, j) => (masses[j] ? total / masses[j] : measure(nodes[leaf].vector[j], j)));
    };
    const centre = meanOf(rows);
    const spreads = meanOf(rows, (value, j) => (value - centre[j]) ** 2);
    const cut = (isFirst) => Object.values(Object.groupBy(rows, (row) => (isFirst(row) ? 0 : 1)));
    let best = { inertia: Infinity, halves: null };
    for (const j of range(this.width)
      .sort((a, b) => spreads[b] - spreads[a])
      .slice(0, SPLIT_STARTS)) {
      let parts = cut((row) => this.row(row)[j] <= centre[j]);
      for (let pass = 0; pass < SPLIT_PASSES && parts.length === 2; pass++) {
        const halves = parts.map((part) => meanOf(part));
        parts = cut((row) => this.cost(row, halves[0]) <= this.cost(row, halves[1]));
        if (parts.length < 2) break;
        const inertia = sum(parts.map((part, i) => weigh(part, (row) => this.cost(row, halves[i]))));
        if (inertia === best.inertia) break;
        if (inertia < best.inertia)
          best = { inertia, halves: weigh(parts[0]) < weigh(parts[1]) ? halves.toReversed() : halves };
      }
    }
    return best.halves?.map((half) => half.map((value) => Number(value.toPrecision(this.data.single ? 7 : 15))));
  }

  /** Show a move without keeping it, or with null stop showing one. */
  preview(step) {
    this.draft = step && this.after(this.kept, step);
    this.onChange();
  }

  /** Make an edit. A move that only overrules the one before it takes that one's place. */
  make(step) {
    const last = this.kept.steps.at(-1);
    const again = step.do === "move" && last?.do === "move" && last.cluster === step.cluster;
    if (!(again && Object.keys(last.to).every((title) => Object.hasOwn(step.to, title)))) this.past.push(this.kept);
    [this.kept, this.future, this.draft] = [this.after(this.past.at(-1), step), [], null];
    this.onChange();
  }

  /** Undo, from the past to the future, or redo. */
  travel(from, to) {
    if (!from.length) return;
    to.push(this.kept);
    [this.kept, this.draft] = [from.pop(), null];
    this.onChange();
  }

  /** Make stored steps again. The last `undone` of them are left for Redo. */
  replay({ steps, undone }) {
    const states = [this.base];
    for (const step of steps) states.push(this.after(states.at(-1), step));
    this.future = states.splice(states.length - undone).reverse();
    [this.kept, this.past, this.draft] = [states.pop(), states, null];
  }

  /** The edits file: the steps that made this page, and those made on it, one to a line. */
  text() {
    const { edits, ...head } = this.data.edits;
    const lines = [...edits, ...this.kept.steps.map((step) => JSON.stringify(step))].map((line) => `  ${line}`);
    return `${JSON.stringify(head).slice(0, -1)},"edits":[\n${lines.join(",\n")}\n]}\n`;
  }
}
