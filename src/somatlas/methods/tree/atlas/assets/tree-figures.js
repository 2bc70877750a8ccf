// What is said about a state of the tree: its nodes' distributions and descriptions, and what parts a fork's sides.

/** Where each held row lies among a column's bins, with NaN for a gap. */
function placesOf(model, i) {
  const column = model.data.columns[i];
  return (column.places ??= Float32Array.from(range(model.count), (row) => placeOf(model, i, model.row(row))));
}

/** Where a vector lies among a column's bins. Of categories, that is the commonest. */
function placeOf({ data }, i, vector) {
  const { first, stops, origin, step } = data.columns[i];
  if (stops) return (vector[first] - origin) / step;
  let top = 0;
  for (let level = 1; level < data.distributions[i].size; level++)
    if (vector[first + level] > vector[first + top]) top = level;
  return Number.isNaN(vector[first]) ? NaN : top;
}

/** The held rows' true values of a numeric column, from its `cell` in the table of rows, or else from their places. */
function valuesOf(rows, original, cell, places) {
  if (cell < 0) return (original.held ??= Float64Array.from(places, (place) => valueAt(original.axis, place)));
  return (original.held ??= rows.values[cell]?.numbers ?? Float64Array.from(rows.cells[cell](), Number));
}

/** A distribution like `original`, summed by node from the held rows. */
function tallied(original, places, values, { nodes, units }, rowWeights) {
  const { size, axis } = original;
  const totals = new Float64Array(nodes.length * (size + 1));
  const [sums, known] = [new Float64Array(nodes.length), new Float64Array(nodes.length)];
  for (let row = 0; row < units.length; row++) {
    const unit = units[row];
    const place = places[row];
    if (unit < 0) continue;
    totals[unit * (size + 1) + (place === place ? clamp(Math.floor(place), 0, size - 1) : size)] += rowWeights[row];
    if (!axis || place !== place) continue;
    sums[unit] += rowWeights[row] * values[row];
    known[unit] += rowWeights[row];
  }
  const [starts, bins, weights] = [[0], [], []];
  for (let unit = 0; unit < nodes.length; unit++) {
    for (let bin = 0, at = unit * (size + 1); bin <= size; bin++, at++) {
      if (totals[at]) weights[bins.push(bin) - 1] = totals[at];
    }
    starts.push(bins.length);
  }
  const means = sums.map((total, unit) => total / known[unit] || 0);
  return { ...original, starts, bins, weights, axis: axis && { ...axis, means }, whole: wholeOf(original) };
}

/** A column's mean in `own`, with the digits that tell it from `other`, or the category that stands out most. */
function briefly(distribution, own, other) {
  const { axis, names, size } = distribution;
  if (!own.known || own.gaps > 0.5) return `${percent(own.gaps)} missing`;
  if (axis?.answer) return `${spellMean(own.mean, axis)} ${axis.answer}`;
  if (axis) return `mean ${spellMean(own.mean, axis, Math.abs(own.mean - other.mean) || Infinity)}`;
  const lead = (level) => own.shares[level] - other.shares[level] + 1e-6 * own.shares[level];
  const top = range(size).reduce((a, b) => (lead(b) > lead(a) ? b : a));
  return `${percent(own.shares[top])} ${names[top]}`;
}

/** How well one cut of a column's scale, or one of its categories, tells two sets of rows apart: from 0 to 1. */
function separation({ axis }, a, b) {
  let lead = 0;
  const among = ({ totals, known }, i) => totals[i] / known;
  return Math.max(...a.shares.map((_, i) => Math.abs((lead = (axis ? lead : 0) + among(a, i) - among(b, i)))));
}

class Figures {
  constructor(model) {
    const { data, state, base } = model;
    Object.assign(this, { model, data, state, nodes: state.nodes, told: [] });
    this.estimated = !state.exact && model.count < data.rows.total;
    const own = (original, places, cell) => {
      if (!original || state.exact) return original;
      const values = original.axis && valuesOf(data.rows, original, cell, places());
      return tallied(original, places(), values, state, data.rowWeights);
    };
    this.distributions = data.distributions.map((original, i) =>
      own(original, () => placesOf(model, i), data.columns?.[i].cell),
    );
    this.label = own(data.label, () => data.labelPlaces, data.labelCell);
    this.groups = data.groups && {
      ...data.groups,
      distribution: own(data.groups.distribution, () => data.groupsPlaces),
    };
    model.twins ??= new Map(base.nodes.map((_, i) => [String(labelsUnder(base.nodes, i)), i]));
    this.crossings = []; // the rows that have changed leaf, as [label before, label now, rows stood for]
    for (let row = 0; row < model.count && !state.exact; row++) {
      const [before, now] = [base.nodes[base.units[row]]?.label, state.nodes[state.units[row]]?.label];
      if (before !== now) this.crossings.push([before, now, data.rowCounts[row]]);
    }
  }

  /** The node that had the same clusters below it when the page was made, if any. */
  twin(node) {
    return this.model.twins.get(String(labelsUnder(this.nodes, node)));
  }

  count(amount) {
    return `${this.estimated ? "≈" : ""}${WHOLE.format(amount)}`;
  }

  /** The `amounts` of a fork, or of all the leaves of a leaf's cluster. */
  total(amounts, node) {
    return this.nodes[node].label < 0 ? amounts[node] : sum(this.nodes[node].members.map((leaf) => amounts[leaf]));
  }

  size(node) {
    return `${this.estimated ? "≈" : ""}${counted(Math.round(this.total(this.state.sizes, node)), "row")}`;
  }

  share(node) {
    return this.total(this.state.weights, node) / this.state.weights.at(-1);
  }

  /** The change in a node's size since the page was made, or "" for none. */
  growth(node) {
    const [{ base }, twin] = [this.model, this.twin(node)];
    const before = base.nodes[twin]?.label >= 0 ? sum(base.nodes[twin].members.map((i) => base.sizes[i])) : base.sizes[twin];
    const change = Math.round(this.total(this.state.sizes, node) - before);
    if (Number.isNaN(change)) return this.nodes[node].label < 0 ? "" : "new";
    return change ? `${change > 0 ? "+" : "−"}${WHOLE.format(Math.abs(change))}` : "";
  }

  /** A node's description, the figures behind it, and its caption. Once a row has come or gone, its means do. */
  words(node) {
    if (this.told[node]) return this.told[node];
    const { label, members } = this.nodes[node];
    const twins = (label < 0 ? [node] : members).map((own) => this.twin(own));
    const labels = new Set(members.map((leaf) => this.nodes[leaf].label));
    const hasChanged = this.crossings.some(([before, now]) => labels.has(before) !== labels.has(now));
    const isRedrawn = twins.length > 1 && this.distributions.length > 0;
    if (!hasChanged && !isRedrawn && !twins.includes(undefined)) {
      const tell = (kind) => this.data[kind] && twins.map((twin) => this.data[kind][twin]).filter(Boolean).join("; or ");
      return (this.told[node] = ["descriptions", "evidence", "captions"].map(tell));
    }
    const size = this.total(this.state.sizes, node);
    if (!size || members.length === this.nodes.at(-1).leaves.length) return [size ? "all rows" : "no rows", ""];
    const traits = profileOf(this.distributions, members).slice(0, 3);
    const text = traits.map(({ distribution, own, whole }) => `${distribution.title} ${briefly(distribution, own, whole)}`);
    return (this.told[node] = [text.join(", "), ""]);
  }

  caption(node) {
    const [description, , caption] = this.words(node);
    return this.state.names[this.nodes[node].cluster] || caption || description;
  }

  /** The columns in which a fork's two sides differ, most first, as { title, left, right }. */
  contrasts(node, most) {
    const { left, right } = this.nodes[node];
    const compared = this.distributions.map((distribution) => {
      const [a, b] = [left, right].map((child) => summed(distribution, this.nodes[child].leaves));
      const apart = a.known && b.known ? separation(distribution, a, b) : 0;
      return { distribution, a, b, apart: apart * (1 - Math.max(a.gaps, b.gaps)) };
    });
    return compared
      .filter(({ apart }) => apart > 0)
      .sort((one, other) => other.apart - one.apart)
      .slice(0, most)
      .map(({ distribution: own, a, b }) => ({
        title: own.title,
        left: briefly(own, a, b),
        right: briefly(own, b, a),
      }));
  }

  /** A vector's value in a column, in words. */
  valueOf(i, vector) {
    const [{ axis, names }, { first, height }] = [this.data.distributions[i], this.data.columns[i]];
    const place = placeOf(this.model, i, vector);
    if (axis)
      return spell(
        valueAt(axis, place),
        axis,
        Math.abs(valueAt(axis, place + 0.1) - valueAt(axis, place - 0.1)) || Infinity,
      );
    return `${percent(Number((vector[first + place] / height).toFixed(6)))} ${shorten(names[place], 40)}`;
  }

  /** For each fork on a row's path: the two nodes that are compared, and the column that speaks most for the first. */
  explain(row) {
    const { model, nodes, data } = this;
    const leaf = this.state.units[row];
    const [path, point] = [pathTo(nodes, leaf), model.row(row)];
    const direction = (vector) => {
      const length = Math.sqrt(sum(vector.map((value, j) => (point[j] === point[j] ? value * value : 0)))) || 1;
      return data.metric === "cosine" ? vector.map((value) => value / length) : vector;
    };
    const power = data.metric === "manhattan" ? 1 : 2;
    return path.slice(1).map((child, step) => {
      const sibling = nodes[path[step]].left + nodes[path[step]].right - child;
      const nearer = (a, b) => (model.cost(row, nodes[b].vector) < model.cost(row, nodes[a].vector) ? b : a);
      const [own, rival] = data.descends ? [child, sibling] : [leaf, nodes[sibling].leaves.reduce(nearer)];
      const [x, ours, theirs] = [point, nodes[own].vector, nodes[rival].vector].map(direction);
      const part = (j) => Math.abs(x[j] - theirs[j]) ** power - Math.abs(x[j] - ours[j]) ** power || 0;
      const says = data.columns.map(({ first, stops }, i) =>
        sum(range(stops ? 1 : data.distributions[i].size).map((j) => part(first + j))),
      );
      return { own, rival, column: says.indexOf(Math.max(...says)) };
    });
  }
}
