// What lies under a plan: coastlines and borders, and the degrees of the graticule's lines.

const LEAST_KILOMETRES_PER_PIXEL = 0.06; // any closer, the outlines are too coarse to tell land from sea

class Basemap {
  /** `outlines` are as outlines.py writes them, or null for flat coordinates. */
  constructor(outlines, projection) {
    this.graticule = projection.graticule;
    this.coasts = outlines ? projectOutlines(outlines.coasts, projection) : [];
    this.borders = outlines ? projectOutlines(outlines.borders, projection) : [];
  }

  paint(map, context) {
    const { card, faint, blank } = map.theme;
    map.strokeLines(context, this.graticule, css(blank), 1);
    if (EARTH_RADIUS / map.scale >= LEAST_KILOMETRES_PER_PIXEL) {
      const isInView = ({ centre, width, height }) =>
        map.isSeen(map.pixel(centre), (Math.max(width, height) * map.scale) / 2);
      const selectLines = (outlines) => outlines.filter(({ box }) => isInView(box)).map(({ line }) => line);
      map.strokeLines(context, selectLines(this.borders), css(mix(card, faint, 0.38)), 0.8);
      map.strokeLines(context, selectLines(this.coasts), css(mix(card, faint, 0.7)), 0.9);
    }
    this.paintDegrees(map, context);
  }

  /** Label each parallel where it meets the left edge, and each meridian where it meets the top. */
  paintDegrees(map, context) {
    Object.assign(context, { fillStyle: css(map.theme.faint), font: `10px ${map.theme.font}`, textBaseline: "top" });
    const taken = [];
    for (const line of this.graticule.filter(({ label }) => label)) {
      const axis = line.isParallel ? 0 : 1;
      const pixels = line.map((point) => map.pixel(point));
      const next = pixels.findIndex((pixel, i) => i > 0 && pixel[axis] * pixels[i - 1][axis] <= 0);
      if (next < 0) continue;
      const [from, to] = [pixels[next - 1], pixels[next]];
      const along = from[1 - axis] + ((to[1 - axis] - from[1 - axis]) * from[axis]) / (from[axis] - to[axis]);
      const [x, y] = line.isParallel ? [4, along - 12] : [along + 3, 3];
      const isCrowded = taken.some(([left, top]) => Math.abs(left - x) < 44 && Math.abs(top - y) < 13);
      if (isCrowded || !map.isSeen([x, y]) || !map.isSeen([x + 36, y + 44])) continue;
      taken.push([x, y]);
      context.fillText(line.label, x, y);
    }
  }
}

/** Returns each line on the sheet, with its bounding box. */
function projectOutlines(outlines, projection) {
  return unpackOutlines(outlines)
    .flatMap((line) => cutAtJumps(line.map((degrees) => projection.at(toVector(...degrees)))))
    .map((line) => ({ line, box: boxAround(line) }));
}

/** An angle with its hemisphere. `sides` is "NS" or "EW". */
function spellDegrees(angle, sides, digits = 4) {
  const wrapped = Math.abs(angle) > 180 ? angle - 360 * Math.round(angle / 360) : angle;
  const size = Number(Math.abs(wrapped).toFixed(digits));
  return `${size}°${size % 180 ? sides[wrapped < 0 ? 1 : 0] : ""}`;
}
