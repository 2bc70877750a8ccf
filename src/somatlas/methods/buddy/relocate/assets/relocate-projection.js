// Places on a sheet, with y downwards. A projection has `at` for a place, and `way` for the line between two.

const WIDEST_REGION = 70 * RADIANS; // from its middle; a wider one is drawn as the whole world

const dot3 = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const isPlaced = ([x]) => !Number.isNaN(x);
const latitudeOf = ([x, y, z]) => Math.atan2(z, Math.hypot(x, y));
const longitudeOf = ([x, y]) => Math.atan2(y, x);

function projectionFor(plan) {
  if (!plan.spherical) {
    const at = ([x, y]) => [x, -y];
    return { at, way: (from, to) => [[at(from), at(to)]], graticule: [], trueToScale: true };
  }
  const places = [plan.points, plan.starts].flatMap((all) => range(all.length / 3).map((i) => vectorOf(all, i))).filter(isPlaced);
  const middle = [0, 1, 2].map((axis) => sum(places.map((place) => place[axis])));
  const [up, round] = [latitudeOf(middle), longitudeOf(middle)];
  const centre = toVector(up / RADIANS, round / RADIANS);
  const reach = Math.acos(places.reduce((least, place) => Math.min(least, dot3(place, centre)), 1));
  const isRegion = reach < WIDEST_REGION;
  const seam = isRegion ? round + Math.PI : widestGap(places);
  const at = isRegion ? azimuthal(up, round) : equalEarth(seam);
  const way = (from, to) => cutAtJumps(greatCircle(from, to).map(at));
  const graticule = graticuleOf(
    isRegion ? up : 0,
    seam - Math.PI,
    isRegion ? 3 * reach : Math.PI,
    isRegion ? centre : null,
  );
  const project = ({ line, ...naming }) => cutAtJumps(line.map(at)).map((part) => Object.assign(part, naming));
  return { at, way, graticule: graticule.flatMap(project), trueToScale: isRegion };
}

/** Distances and directions from the middle are true, at a pole and on the date line as anywhere else. */
function azimuthal(up, round) {
  const [centre, north] = [0, 90].map((turn) => toVector(up / RADIANS + turn, round / RADIANS));
  const east = [-Math.sin(round), Math.cos(round), 0];
  return (place) => {
    const [x, y] = [dot3(place, east), dot3(place, north)];
    const stretch = Math.atan2(Math.hypot(x, y), dot3(place, centre)) / (Math.hypot(x, y) || 1);
    return [stretch * x, -stretch * y];
  };
}

/** The Equal Earth projection, cut open along the longitude `seam`. */
function equalEarth(seam) {
  const [a, b, c, d] = [1.340264, -0.081106, 0.000893, 0.003796];
  return (place) => {
    const t = Math.asin((Math.sqrt(3) / 2) * clamp(place[2], -1, 1));
    const across = ((longitudeOf(place) - seam + 6 * Math.PI) % (2 * Math.PI)) - Math.PI;
    const slope = a + 3 * b * t ** 2 + 7 * c * t ** 6 + 9 * d * t ** 8;
    return [(2 * across * Math.cos(t)) / (Math.sqrt(3) * slope), -t * (a + b * t ** 2 + c * t ** 6 + d * t ** 8)];
  };
}

/** The longitude in the middle of the widest stretch without a place, or the date line if there is hardly one. */
function widestGap(places) {
  const sorted = Float64Array.from(places, longitudeOf).sort();
  const gaps = sorted.map((longitude, i) => (sorted[i + 1] ?? sorted[0] + 2 * Math.PI) - longitude);
  const widest = gaps.reduce((best, gap, i) => (gap > gaps[best] ? i : best), 0);
  return gaps[widest] < 25 * RADIANS ? Math.PI : sorted[widest] + gaps[widest] / 2;
}

function greatCircle(from, to) {
  const angle = Math.acos(clamp(dot3(from, to), -1, 1));
  const count = Math.ceil(angle / (2 * RADIANS));
  if (count < 2 || Math.sin(angle) < 1e-6) return [from, to];
  return range(count + 1).map((i) => {
    const [first, second] = [count - i, i].map((steps) => Math.sin((steps * angle) / count) / Math.sin(angle));
    return [0, 1, 2].map((axis) => first * from[axis] + second * to[axis]);
  });
}

/** A line that leaves one edge of the world and comes in at the other, as two. */
function cutAtJumps(points) {
  const parts = [];
  points.forEach((point, i) =>
    !i || Math.abs(point[0] - points[i - 1][0]) > 1 ? parts.push([point]) : parts.at(-1).push(point),
  );
  return parts;
}

/** Parallels and meridians within about `reach` of a place, and on the near side of the globe if it has a `centre`. */
function graticuleOf(up, round, reach, centre) {
  const [latitude, longitude, span] = [up, round, Math.max(reach, 1e-5)].map((angle) => angle / RADIANS);
  const width = Math.abs(latitude) + span >= 90 ? 179.999 : Math.min(179.999, span / Math.cos(up));
  const sides = [
    [Math.max(-90, latitude - span), Math.min(90, latitude + span)],
    [longitude - width, longitude + width],
  ];
  const along = ([low, high]) => range(181).map((i) => low + ((high - low) * i) / 180);
  const marks = ([low, high]) => {
    const step = high - low > 150 ? 30 : roundStep((high - low) / 9);
    return range(Math.floor(high / step) - Math.ceil(low / step) + 1).map((i) => (Math.ceil(low / step) + i) * step);
  };
  const meridian = (angle) => along(sides[0]).map((parallel) => toVector(parallel, angle));
  const parallel = (angle) => along(sides[1]).map((longitude) => toVector(angle, longitude));
  const lines = [
    ...marks(sides[0]).map((angle) => ({ line: parallel(angle), label: spellDegrees(angle, "NS"), isParallel: true })),
    ...marks(sides[1]).map((angle) => ({ line: meridian(angle), label: spellDegrees(angle, "EW") })),
    ...(centre ? [] : sides[1].map((edge) => ({ line: meridian(edge) }))),
  ];
  const isNear = (place) => !centre || dot3(place, centre) > -0.2;
  return lines.flatMap(({ line, ...naming }) =>
    line
      .reduce((parts, place) => (isNear(place) ? parts.at(-1).push(place) : parts.push([]), parts), [[]])
      .map((part) => ({ line: part, ...naming })),
  );
}
