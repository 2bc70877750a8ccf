// A plan, and what its sites do at a stage: after some of its moves, or where the plain rule puts them.

const EARTH_RADIUS = 6371.0088;
const RADIANS = Math.PI / 180;

const toVector = (latitude, longitude) => {
  const [up, round] = [latitude * RADIANS, longitude * RADIANS];
  return [Math.cos(up) * Math.cos(round), Math.cos(up) * Math.sin(round), Math.sin(up)];
};

class Plan {
  constructor(data) {
    Object.assign(this, data);
    this.size = this.sites.moved.length;
    this.rankBy(0);
    // Flat places are scaled so that their squares stay in range.
    const largest = (places) => places.reduce((most, value) => Math.max(most, Math.abs(value)), 0);
    this.unit = this.spherical ? EARTH_RADIUS : Math.max(largest(this.dots.places), largest(this.sites.starts)) || 1;
    this.points = this.vectors(this.dots.places);
    [this.starts, this.ends, this.plainEnds] = ["starts", "ends", "plain"].map((key) => this.vectors(this.sites[key]));
    this.before = this.stageAt(0);
  }

  /** Take the moves in one of their `orders`: by gain, or by gain for the distance moved. */
  rankBy(order) {
    this.moves = this.orders[order];
    [this.length, this.ranks, this.travels] = [this.moves.sites.length, new Array(this.size).fill(Infinity), [0]];
    this.moves.sites.forEach((site, i) => {
      this.ranks[site] = i + 1;
      this.travels.push(this.travels[i] + this.sites.moved[site]);
    });
    this.gains = Array.from(this.moves.means, (mean) => this.moves.means[0] - mean);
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

  /** The stage after the best `step` moves. It is quickest from a `last` one that differs little. */
  stageAt(step, last) {
    const { sites, moves } = this;
    const places = this.starts.slice();
    for (const site of moves.sites.subarray(0, step)) places.set(vectorOf(this.ends, site), 3 * site);
    const [loads, means] = [Float64Array.from(sites.loads), Float64Array.from(sites.means)];
    for (let i = 0; i < moves.bounds[step]; i++) {
      [loads[moves.changed[i]], means[moves.changed[i]]] = [moves.loads[i], moves.siteMeans[i]];
    }
    const figures = { mean: moves.means[step], longest: moves.longest[step], travel: this.travels[step] };
    return { step, places, loads, means, ...figures, ...this.serve(places, last) };
  }

  plainStage() {
    return (this.ruled ??= { isPlain: true, places: this.plainEnds, ...this.plain, ...this.serve(this.plainEnds) });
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
      if (bin <= count) shares[bin] += this.dots.weights[dot] / whole;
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

  /** The fewest moves that bring this share of the whole gain. */
  stepsFor(share) {
    return this.gains.findIndex((gain) => gain >= share * this.gains[this.length]);
  }

  nameOf(site) {
    return this.sites.names?.()[site] || `Site ${site}`;
  }

  /** Where a site ends: by the name of the demand there, or by its coordinates. */
  goalOf(site) {
    const near = this.sites.near?.()[site];
    const step = this.spherical ? 0.01 : this.moves.means[0] / 10;
    const numbers = [0, 1].map((axis) => spell(this.sites.ends[2 * site + axis], { kind: "number", unit: "" }, step));
    return near ? `near ${near}` : numbers.join(this.spherical ? ", " : " / ");
  }

  distance(length) {
    const [size, unit] = [Math.abs(length), this.spherical ? " km" : ""];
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
