// A plan, and what its sites do at a stage: under the plan for a number of changes, or where the plain rule puts them.

const EARTH_RADIUS = 6371.0088;
const RADIANS = Math.PI / 180;

const toVector = (latitude, longitude) => {
  const [up, round] = [latitude * RADIANS, longitude * RADIANS];
  return [Math.cos(up) * Math.cos(round), Math.cos(up) * Math.sin(round), Math.sin(up)];
};

class Plan {
  constructor(data) {
    Object.assign(this, data);
    this.size = this.start.loads.length;
    this.whole = this.plans.at(-1);
    // Flat places are scaled so that their squares stay in range.
    const largest = (places) => places.reduce((most, value) => Math.max(most, Math.abs(value) || 0), 0);
    this.unit = this.spherical ? EARTH_RADIUS : Math.max(largest(this.dots.places), largest(this.start.ends)) || 1;
    this.points = this.vectors(this.dots.places);
    this.starts = this.vectors(this.start.ends);
    this.ends = this.whole ? this.vectors(this.whole.ends) : this.starts;
    this.isMovesOnly = this.plans.every(({ order, moved }) => order.every((site) => moved[site]));
    this.noun = this.isMovesOnly ? "move" : "change";
    // Then the mean distances are of different demand, and a shorter one need not be better.
    this.servesUnequally = this.plans.some(({ unserved }) => Math.abs(unserved - this.start.unserved) > 1e-9 * this.total);
    const unchanged = { step: 0, order: [], curve: [this.start.mean], moved: new Float64Array(this.size), travel: 0 };
    this.before = this.complete({ ...this.start, ...unchanged, capacities: this.sites.capacities });
    this.rankBy(0);
  }

  /** Step through the best plan for each number of changes, or else the whole plan's moves by gain for their distance. */
  rankBy(order) {
    this.isThrifty = order === 1;
    const means = this.isThrifty ? this.thrifty.curve : [this.start, ...this.plans].map(({ mean }) => mean);
    this.length = means.length - 1;
    this.gains = Array.from(means, (mean) => means[0] - mean);
    this.counts = this.isThrifty ? range(means.length) : [0, ...this.plans.map(({ order }) => order.length)];
    this.travels = [0, ...(this.isThrifty ? [] : this.plans.map(({ travel }) => travel))];
    if (this.isThrifty) this.thrifty.order.forEach((site, i) => this.travels.push(this.travels[i] + this.whole.moved[site]));
  }

  /** Pairs of coordinates as triples, between which the shortest chord is the shortest distance. */
  vectors(places) {
    const result = new Float64Array(1.5 * places.length);
    for (let i = 0; 2 * i < places.length; i++) {
      const [a, b] = [places[2 * i], places[2 * i + 1]];
      result.set(this.spherical ? toVector(a, b) : [a / this.unit, b / this.unit, 0], 3 * i);
    }
    return result;
  }

  lengthOf(chord) {
    return this.unit * (this.spherical ? 2 * Math.asin(Math.min(1, chord / 2)) : chord);
  }

  /** The stage at a step. It is quickest from a `last` one that differs little. */
  stageAt(step, last) {
    if (!step) return this.before;
    if (!this.isThrifty) return this.complete({ step, ...this.plans[step - 1] }, last);
    const { thrifty, whole } = this;
    const order = thrifty.order.subarray(0, step);
    const [ends, loads, means] = ["ends", "loads", "means"].map((key) => Float64Array.from(this.start[key]));
    const moved = new Float64Array(this.size);
    for (const site of order) {
      ends.set(whole.ends.subarray(2 * site, 2 * site + 2), 2 * site);
      moved[site] = whole.moved[site];
    }
    for (let i = 0; i < thrifty.bounds[step]; i++) {
      [loads[thrifty.changed[i]], means[thrifty.changed[i]]] = [thrifty.loads[i], thrifty.means[i]];
    }
    const figures = { mean: thrifty.curve[step], longest: thrifty.longest[step], travel: this.travels[step] };
    return this.complete({ step, order, curve: thrifty.curve, near: whole.near, ends, moved, loads, means, ...figures }, last);
  }

  plainStage() {
    return (this.ruled ??= this.complete({ isPlain: true, order: [], ...this.plain }));
  }

  /** Add to a stage its places, each change's rank, and who serves each dot, unless it says so itself. */
  complete(stage, last) {
    const places = this.vectors(stage.ends);
    const ranks = new Array(this.size).fill(NaN);
    stage.order.forEach((site, i) => (ranks[site] = i + 1));
    return { ...stage, places, ranks, ...(stage.nearest ? {} : this.serve(places, last)) };
  }

  /** What a site does at a stage: "stay", "move", "open", "close", or nothing if only a larger plan adds it. */
  actionOf(stage, site) {
    const [wasOpen, isOpen] = [this.start, stage].map(({ ends }) => !Number.isNaN(ends[2 * site]));
    if (wasOpen && isOpen) return stage.moved[site] || stage.ranks[site] ? "move" : "stay";
    return isOpen ? "open" : wasOpen ? "close" : undefined;
  }

  count(stage, action) {
    return range(this.size).filter((site) => this.actionOf(stage, site) === action).length;
  }

  markOf(stage, site) {
    const action = this.actionOf(stage, site);
    return action && action !== "close" && !stage.loads[site] ? "dead" : action;
  }

  /** Each dot's nearest site among `places`, and its distance. */
  serve(places, last) {
    const { points } = this;
    const all = range(this.size);
    const isNew = all.map((site) => !last || hasMoved(last.places, places, site));
    const fresh = all.filter((site) => isNew[site]);
    const nearest = last?.nearest.slice() ?? new Int32Array(points.length / 3);
    const squares = last?.squares.slice() ?? new Float64Array(nearest.length);
    for (let dot = 0; dot < nearest.length; dot++) {
      const [x, y, z] = [points[3 * dot], points[3 * dot + 1], points[3 * dot + 2]];
      const lost = isNew[nearest[dot]];
      const rivals = lost ? all : fresh;
      let least = lost ? Infinity : squares[dot];
      for (let i = 0; i < rivals.length; i++) {
        const at = 3 * rivals[i];
        const square = (x - places[at]) ** 2 + (y - places[at + 1]) ** 2 + (z - places[at + 2]) ** 2;
        if (square < least) [least, nearest[dot]] = [square, rivals[i]];
      }
      squares[dot] = least;
    }
    return { nearest, squares, distances: squares.map((square) => this.lengthOf(Math.sqrt(square))) };
  }

  /** The share of the demand within 0, and within each of `count` even steps up to `reach`. */
  sharesWithin(stage, reach, count) {
    const shares = new Float64Array(count + 1);
    const whole = sum(this.dots.weights);
    stage.distances.forEach((distance, dot) => {
      const bin = Math.ceil((distance / reach) * count);
      if (bin <= count) shares[bin] += (this.dots.weights[dot] * (1 - (stage.shortfalls?.[dot] ?? 0))) / whole;
    });
    for (let bin = 1; bin <= count; bin++) shares[bin] += shares[bin - 1];
    return shares;
  }

  /** The distance within which this share of the demand is served now. */
  reachOf(share) {
    const { distances } = this.before;
    let rest = share * sum(this.dots.weights);
    const order = range(distances.length).sort((a, b) => distances[a] - distances[b]);
    return distances[order.find((dot) => (rest -= this.dots.weights[dot]) <= 0)] || this.before.longest || 1;
  }

  /** The first step that brings this share of the whole gain. */
  stepsFor(share) {
    return this.gains.findIndex((gain) => gain >= share * this.gains[this.length]);
  }

  nameOf(site) {
    const added = site - this.sites.free.length;
    return this.sites.names?.()[site] || (added < 0 ? `Site ${site}` : `New site ${added + 1}`);
  }

  /** Where a site ends: by the name of the candidate or the demand there, or by its coordinates. */
  goalOf(stage, site) {
    const near = stage.near?.()[site];
    if (near) return this.atCandidates ? near : `near ${near}`;
    return this.coordinatesOf(stage.ends, site);
  }

  coordinatesOf(places, i) {
    const [first, second] = [places[2 * i], places[2 * i + 1]];
    if (this.spherical) return `${spellDegrees(first, "NS")}, ${spellDegrees(second, "EW")}`;
    const step = this.measure === "distance" ? this.start.mean / 10 : this.unit / 1e4;
    return [first, second].map((value) => spell(value, { kind: "number", unit: "" }, step)).join(" / ");
  }

  /** A distance or travel time between the demand and a site. */
  service(length) {
    return this.distance(length, this.spherical && this.measure === "distance");
  }

  distance(length, inKilometres = this.spherical) {
    const [size, unit] = [Math.abs(length), inKilometres ? " km" : ""];
    if (size && (size < 1e-5 || size >= 1e12)) return length.toExponential(2) + unit;
    return (size < 1000 ? THREE_DIGITS : WHOLE).format(length).replace("-", "−") + unit;
  }
}

const vectorOf = (places, i) => places.subarray(3 * i, 3 * i + 3);
const hasMoved = (from, to, site) => [0, 1, 2].some((axis) => from[3 * site + axis] !== to[3 * site + axis]);
const THREE_DIGITS = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const AMOUNT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const amount = (value) => (value >= 100 && value < 1e4 ? WHOLE.format(value) : AMOUNT.format(value));

/** The largest of 1, 2, 5, 10, 20... that is at most `most`. */
function roundStep(most) {
  const power = 10 ** Math.floor(Math.log10(most));
  return power * ([5, 2].find((digit) => digit * power <= most) ?? 1);
}
