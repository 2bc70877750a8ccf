// The cells of the map, in grid steps, with the origin at the top left corner. Outlines are SVG path data, which a
// canvas draws too.

class Lattice {
  constructor({ shape, topology, positions }) {
    [this.rows, this.cols] = shape;
    this.size = this.rows * this.cols;
    const sides = topology === "hexagonal" ? 6 : 4;
    const radius = 0.5 / Math.cos(Math.PI / sides);
    this.pitch = sides === 6 ? Math.sqrt(0.75) : 1;
    this.top = sides === 6 ? radius : 0.5;
    this.x = Float64Array.from(range(this.size), (unit) => positions[2 * unit] + 0.5);
    this.y = Float64Array.from(range(this.size), (unit) => positions[2 * unit + 1] + this.top);
    this.width = greatest(this.x) + 0.5;
    this.height = this.y.at(-1) + this.top;
    const turn = (i, length) => [Math.cos, Math.sin].map((part) => length * part((2 * i * Math.PI) / sides));
    this.corners = range(sides).map((i) => turn(i - 0.5, radius));
    // Side i runs from corner i to the next. On a wrapped map the edge of the sheet is drawn as an edge.
    this.beyond = range(sides).map((i) => {
      const [dx, dy] = turn(i, 1);
      return Int32Array.from(this.x, (x, unit) => this.unitAt(x + dx, this.y[unit] + dy));
    });
    this.sideData = this.corners.map(([x, y], i) => {
      const [toX, toY] = this.corners[(i + 1) % sides];
      return `l${(toX - x).toFixed(3)} ${(toY - y).toFixed(3)}`;
    });
  }

  /** The unit whose cell holds the point, or -1. */
  unitAt(x, y) {
    const above = Math.floor((y - this.top) / this.pitch);
    const shift = this.pitch < 1 ? 0.5 : 0;
    const [upper, lower] = [x - shift * (above & 1), x - shift * (~above & 1)];
    const dy = y - this.top - above * this.pitch;
    const toUpper = (upper - Math.floor(upper) - 0.5) ** 2 + dy ** 2;
    const toLower = (lower - Math.floor(lower) - 0.5) ** 2 + (this.pitch - dy) ** 2;
    const row = toUpper <= toLower ? above : above + 1;
    const col = Math.floor(toUpper <= toLower ? upper : lower);
    return row >= 0 && row < this.rows && col >= 0 && col < this.cols ? row * this.cols + col : -1;
  }

  /** The unit under each pixel, with `size` for none. A view has a `scale` in pixels a step, and `left` and `top`. */
  raster(width, height, { scale, left, top }) {
    const key = [width, height, scale, left, top].join();
    if (key === this.rasterKey) return this.lastRaster; // the small maps all ask for the same one
    const units = new Int32Array(width * height);
    for (let row = 0, i = 0; row < height; row++) {
      for (let col = 0; col < width; col++) {
        const unit = this.unitAt((col + 0.5 - left) / scale, (row + 0.5 - top) / scale);
        units[i++] = unit < 0 ? this.size : unit;
      }
    }
    [this.rasterKey, this.lastRaster] = [key, units];
    return units;
  }

  corner(unit, i) {
    return `M${(this.x[unit] + this.corners[i][0]).toFixed(3)} ${(this.y[unit] + this.corners[i][1]).toFixed(3)}`;
  }

  cell(unit) {
    return `${this.corner(unit, 0)}${this.sideData.slice(0, -1).join("")}z`;
  }

  /** The sides for which `wanted(unit, the unit beyond or -1)` holds. */
  sides(wanted) {
    const parts = [];
    this.beyond.forEach((others, i) => {
      others.forEach((other, unit) => wanted(unit, other) && parts.push(this.corner(unit, i), this.sideData[i]));
    });
    return parts.join("");
  }

  borders(labels) {
    return this.sides((unit, other) => other > unit && labels[unit] !== labels[other]);
  }

  countBorders(labels) {
    return sum(this.beyond.map((others) => others.filter((other, unit) => other > unit && labels[unit] !== labels[other]).length));
  }

  outline(mask) {
    return this.sides((unit, other) => mask[unit] && !mask[other]);
  }

  /** For each label, the unit that lies deepest inside its region, and of those the nearest to its middle. */
  anchors(labels, count) {
    const depth = new Int32Array(this.size);
    const queue = range(this.size).filter((unit) =>
      this.beyond.some((others) => labels[others[unit]] !== labels[unit]),
    );
    for (const unit of queue) depth[unit] = 1;
    for (const unit of queue) {
      for (const other of this.beyond.map((others) => others[unit])) {
        if (depth[other] === 0) [depth[other]] = [depth[unit] + 1, queue.push(other)];
      }
    }
    const members = range(count).map(() => []);
    labels.forEach((label, unit) => members[label].push(unit));
    return members.map((own) => {
      const [x, y] = [this.x, this.y].map((axis) => sum(own.map((unit) => axis[unit])) / own.length);
      const merit = (unit) => depth[unit] - 0.2 * Math.hypot(this.x[unit] - x, this.y[unit] - y);
      return own.reduce((best, unit) => (merit(unit) > merit(best) ? unit : best));
    });
  }

  /** The units whose centres a polygon of [x, y] points encloses. */
  within(points) {
    return range(this.size).filter((unit) => {
      const [x, y] = [this.x[unit], this.y[unit]];
      return points.reduce((inside, [x1, y1], i) => {
        const [x0, y0] = points.at(i - 1);
        return inside !== (y0 > y !== y1 > y && x < x0 + ((y - y0) / (y1 - y0)) * (x1 - x0));
      }, false);
    });
  }
}
