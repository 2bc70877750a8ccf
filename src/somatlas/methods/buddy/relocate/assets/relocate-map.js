// The map of a plan: the demand, coloured by its distance to a site, and arrows from the old places to the new.

const SHADES = 16;
const MAP_MARGIN = 26;
const MOST_SITE_NAMES = 40;

class PlanMap {
  /** `onPoint` gets { site }, { candidate }, { dot } or nothing, and the pointer's place; `onChoose` gets a site or -1. */
  constructor(frame, plan, reach, { onPoint, onChoose }) {
    Object.assign(this, { frame, plan, reach, canvas: frame.querySelector("canvas"), projection: projectionFor(plan) });
    const flat = (places) => range(places.length / 3).map((i) => this.projection.at(vectorOf(places, i)));
    [this.dots, this.homes, this.flat] = [flat(plan.points), flat(plan.starts), flat];
    this.candidates = plan.candidates ? flat(plan.vectors(plan.candidates.places)) : [];
    this.basemap = new Basemap(plan.outlines, this.projection);
    const { weights } = plan.dots;
    this.heaviestFirst = range(weights.length).sort((a, b) => weights[b] - weights[a]);
    this.box = boxAround([...this.dots, ...this.homes, ...flat(plan.ends)]);
    this.fit();
    this.listen(onPoint, onChoose);
    new ResizeObserver(() => this.draw()).observe(frame);
  }

  show(stage, chosen) {
    if (stage !== this.stage) this.places = this.flat(stage.places);
    Object.assign(this, { stage, chosen });
    this.draw();
  }

  fit() {
    [this.zoom, this.centre] = [1, this.box.centre];
    this.draw();
  }

  /** Zoom so that what lies at the pixel (x, y) stays there. */
  zoomBy(factor, x = this.width / 2, y = this.height / 2) {
    const zoom = clamp(this.zoom * factor, 0.5, 1e5);
    const shift = (1 - this.zoom / zoom) / this.scale;
    this.centre = [this.centre[0] + (x - this.width / 2) * shift, this.centre[1] + (y - this.height / 2) * shift];
    [this.scale, this.zoom] = [(this.scale * zoom) / this.zoom, zoom];
    this.draw();
  }

  /** Bring a site's two places and its demand into view. */
  visit(site) {
    const served = this.dots.filter((_, dot) => this.stage.nearest[dot] === site);
    const box = boxAround([this.homes[site], this.places[site], ...served]);
    [this.centre, this.zoom] = [box.centre, clamp((0.7 * this.scaleFor(box)) / this.scaleFor(this.box), 1, 200)];
    this.draw();
  }

  scaleFor({ width, height }) {
    const scale = Math.min((this.width - 2 * MAP_MARGIN) / width, (this.height - 2 * MAP_MARGIN) / height);
    return Number.isFinite(scale) ? scale : 1e6;
  }

  pixel([x, y]) {
    return [this.width / 2 + (x - this.centre[0]) * this.scale, this.height / 2 + (y - this.centre[1]) * this.scale];
  }

  isSeen([x, y], margin = 0) {
    return x > -margin && x < this.width + margin && y > -margin && y < this.height + margin;
  }

  listen(onPoint, onChoose) {
    const { canvas } = this;
    let drag;
    canvas.onpointerdown = ({ pointerId, offsetX, offsetY }) => {
      drag = { x: offsetX, y: offsetY, centre: this.centre, moved: false };
      canvas.setPointerCapture(pointerId);
    };
    canvas.onpointermove = ({ offsetX: x, offsetY: y }) => {
      if (!drag || !(drag.moved ||= Math.hypot(x - drag.x, y - drag.y) > 4)) return onPoint(this.find(x, y), x, y);
      this.centre = [drag.centre[0] - (x - drag.x) / this.scale, drag.centre[1] - (y - drag.y) / this.scale];
      onPoint();
      this.draw();
    };
    // A finger cannot hover, so a tap shows the tip, which stays until the next.
    canvas.onpointerup = ({ offsetX: x, offsetY: y, pointerType }) => {
      const isTap = drag && !drag.moved;
      drag = undefined;
      if (!isTap) return;
      const found = this.find(x, y, pointerType === "touch" ? 2 : 1);
      onChoose(found?.site ?? this.stage.nearest[found?.dot] ?? -1);
      onPoint(found, x, y);
    };
    canvas.onpointercancel = () => (drag = undefined);
    canvas.onpointerleave = ({ pointerType }) => pointerType === "touch" || onPoint();
    canvas.ondblclick = ({ offsetX, offsetY }) => this.zoomBy(2, offsetX, offsetY);
    // Until the map is zoomed, a plain turn of the wheel scrolls the page.
    canvas.onwheel = (event) => {
      if (!event.ctrlKey && !event.metaKey && this.zoom <= 1) return;
      event.preventDefault();
      this.zoomBy(Math.max(1 / this.zoom, 2 ** clamp(-event.deltaY / 150, -0.5, 0.5)), event.offsetX, event.offsetY);
    };
  }

  /** The site, or else the dot or candidate, under a pixel. A finger's `reach` is wider than a pointer's. */
  find(x, y, reach = 1) {
    const nearest = (points, reach) => {
      let found = -1;
      points.forEach((point, i) => {
        const [across, down] = this.pixel(point);
        const apart = Math.sqrt((across - x) ** 2 + (down - y) ** 2);
        if (apart < reach) [found, reach] = [i, apart];
      });
      return found;
    };
    if (!this.scale) return undefined;
    const dot = nearest(this.dots, 8 * reach);
    const candidate = nearest(this.candidates, 6 * reach);
    const site = [this.places, this.homes].map((points) => nearest(points, 5 + 4 * reach)).find((found) => found >= 0);
    if (site !== undefined) return { site };
    if (dot < 0 && candidate < 0) return undefined;
    return { ...(dot >= 0 && { dot }), ...(candidate >= 0 && { candidate }) };
  }

  /** Paint once before the next frame, however often it is asked for. */
  draw() {
    this.due ??= requestAnimationFrame(() => {
      this.due = undefined;
      if (this.stage && this.frame.clientWidth) this.paint();
    });
  }

  paint() {
    [this.width, this.height] = [this.frame.clientWidth, this.frame.clientHeight];
    this.scale = this.zoom * this.scaleFor(this.box);
    this.frame.classList.toggle("zoomed", this.zoom > 1);
    this.theme = readTheme();
    this.accent = css(this.theme.accent);
    const context = clearedCanvas(this.canvas, this.frame);
    context.fillStyle = css(this.theme.card);
    context.fillRect(0, 0, this.width, this.height);
    this.basemap.paint(this, context);
    if (this.chosen >= 0) this.paintCatchment(context);
    this.paintDemand(context);
    for (const point of this.candidates) paintMark(context, this.theme, "candidate", this.pixel(point), 4);
    const sites = this.paintSites(context);
    this.paintNames(context, sites);
    if (this.projection.trueToScale) this.paintScale(context);
  }

  strokeLines(context, lines, strokeStyle, lineWidth) {
    Object.assign(context, { strokeStyle, lineWidth, lineJoin: "round" });
    context.beginPath();
    for (const line of lines) line.forEach((point, i) => context[i ? "lineTo" : "moveTo"](...this.pixel(point)));
    context.stroke();
  }

  paintCatchment(context) {
    const { plan, stage, chosen } = this;
    const served = this.heaviestFirst.filter((dot) => stage.nearest[dot] === chosen).slice(0, 600);
    const ways = served.flatMap((dot) =>
      this.projection.way(vectorOf(stage.places, chosen), vectorOf(plan.points, dot)),
    );
    this.strokeLines(context, ways, css(mix(this.theme.card, this.theme.faint, 0.45)), 0.7);
  }

  /** A dot's area grows with its weight. Together they cover a part of the map, whatever their number. */
  paintDemand(context) {
    const { plan, stage, theme } = this;
    const room = Math.min(this.width, this.height) ** 2 * Math.min(this.zoom, 30);
    const area = (0.012 * room) / plan.total;
    const largest = Math.min(
      22 / Math.sqrt(plan.dots.weights[this.heaviestFirst[0]]),
      3.5 * Math.sqrt((this.zoom ** 0.5 * this.dots.length) / plan.total),
    );
    const [factor, least] = [Math.min(Math.sqrt(area), largest), this.dots.length > 5000 * this.zoom ? 0.7 : 1.6];
    const colours = range(SHADES).map((shade) => shadeOf(theme.palettes.matches, shade / (SHADES - 1)));
    const styles = [0, 0.72].map((fade) => colours.map((value) => css(mix(value, theme.card, fade))));
    const groups = range(2 * SHADES).map(() => []);
    for (const dot of this.heaviestFirst) {
      if (stage.nearest[dot] < 0) continue;
      const shade = Math.min(SHADES - 1, Math.round((stage.distances[dot] / this.reach) * (SHADES - 1)));
      groups[shade + (this.chosen >= 0 && stage.nearest[dot] !== this.chosen ? 0 : SHADES)].push(dot);
    }
    context.globalAlpha = 0.8;
    groups.forEach((dots, group) => {
      context.fillStyle = styles[group < SHADES ? 1 : 0][group % SHADES];
      for (const dot of dots) {
        const [[x, y], radius] = [
          this.pixel(this.dots[dot]),
          Math.max(least, factor * Math.sqrt(plan.dots.weights[dot])),
        ];
        if (!this.isSeen([x, y], radius)) continue;
        if (radius < 1.3) context.fillRect(x - radius, y - radius, 2 * radius, 2 * radius);
        else {
          context.beginPath();
          context.arc(x, y, radius, 0, 2 * Math.PI);
          context.fill();
        }
      }
    });
    context.globalAlpha = 1;
    for (const dot of this.heaviestFirst.filter((dot) => stage.shortfalls?.[dot])) {
      const radius = Math.max(least, factor * Math.sqrt(plan.dots.weights[dot]));
      paintMark(context, theme, "unserved", this.pixel(this.dots[dot]), radius + 0.6);
    }
  }

  /** Returns the sites that are in view. */
  paintSites(context) {
    const { plan, stage, theme, chosen } = this;
    const spotOf = (site) => this.pixel(isPlaced(this.places[site]) ? this.places[site] : this.homes[site]);
    const seen = range(plan.size).filter((site) => this.isSeen(spotOf(site), 8));
    const size = clamp(28 / Math.sqrt(seen.length + 12), 1.9, 4.6);
    const movers = range(plan.size).filter((site) => plan.actionOf(stage, site) === "move");
    for (const site of movers) {
      context.globalAlpha = site === chosen ? 1 : chosen >= 0 ? 0.22 : movers.length > 100 * this.zoom ? 0.5 : 0.9;
      const lines = this.projection.way(vectorOf(plan.starts, site), vectorOf(stage.places, site));
      const width = site === chosen ? 2.4 : size / 3;
      this.strokeLines(context, lines, this.accent, width);
      this.paintHead(context, lines, size, 3.2 * width + 3);
      paintMark(context, theme, "old", this.pixel(this.homes[site]), size);
    }
    for (const site of seen) {
      context.globalAlpha = chosen < 0 || site === chosen ? 1 : 0.45;
      paintMark(context, theme, plan.markOf(stage, site), spotOf(site), site === chosen ? 6 : size);
    }
    context.globalAlpha = 1;
    return seen;
  }

  /** The arrow's head, `gap` short of its end, if the move is long enough to show one. */
  paintHead(context, lines, gap, length) {
    const [first, last] = [lines[0][0], lines.at(-1).at(-1)].map((point) => this.pixel(point));
    if (lines.at(-1).length < 2 || Math.hypot(last[0] - first[0], last[1] - first[1]) < 2 * gap + length) return;
    const from = this.pixel(lines.at(-1).at(-2));
    context.save();
    context.translate(...last);
    context.rotate(Math.atan2(last[1] - from[1], last[0] - from[0]));
    context.fillStyle = this.accent;
    context.fill(new Path2D(`M${-1.2 * gap} 0l${-length} ${0.45 * length}v${-0.9 * length}z`));
    context.restore();
  }

  /** Name the sites at their old places, and the heaviest demand, as far as there is room. */
  paintNames(context, seen) {
    const { plan, theme, chosen } = this;
    const marks = seen.flatMap((site) => [this.places[site], this.homes[site]]).map((point) => this.pixel(point));
    const taken = marks.length > 400 ? [] : marks.map(([x, y]) => [x - 4, y - 4, 8, 8]);
    const [written, spots] = [new Set(), []];
    const write = (name, point, weight, value) => {
      const [[x, y], text] = [this.pixel(point), shorten(name ?? "", 24)];
      if (!text || written.has(text) || !this.isSeen([x, y])) return;
      context.font = `${weight} 11.5px ${theme.font}`;
      const { width } = context.measureText(text);
      const isFree = ([left, top]) =>
        this.isSeen([left, top]) &&
        this.isSeen([left + width, top + 13]) &&
        !taken.some(([a, b, wide, high]) => left < a + wide && a < left + width && top < b + high && b < top + 13);
      const spot = [
        [x + 9, y - 7],
        [x - 9 - width, y - 7],
        [x - width / 2, y - 21],
        [x - width / 2, y + 8],
      ].find(isFree);
      if (!spot) return;
      taken.push([spot[0] - 3, spot[1], width + 6, 13]);
      written.add(text);
      spots.push([x, y]);
      Object.assign(context, {
        fillStyle: css(value),
        strokeStyle: css(theme.card),
        lineWidth: 3,
        textBaseline: "top",
      });
      for (const how of ["strokeText", "fillText"]) context[how](text, spot[0], spot[1] + 1);
    };
    const few = seen.length <= MOST_SITE_NAMES && plan.sites.names;
    const named = few ? range(plan.size).sort((a, b) => plan.before.loads[b] - plan.before.loads[a]) : [];
    for (const site of chosen < 0 ? named : [chosen, ...named])
      write(plan.nameOf(site), isPlaced(this.homes[site]) ? this.homes[site] : this.places[site], 600, theme.ink);
    const names = plan.dots.names?.() ?? [];
    const most = written.size + Math.round((this.width * this.height) / 36_000);
    for (const dot of names.length ? this.heaviestFirst : []) {
      if (written.size >= most) break;
      const [x, y] = this.pixel(this.dots[dot]);
      if (!this.isSeen([x, y]) || spots.some(([a, b]) => Math.abs(a - x) < 16 && Math.abs(b - y) < 16)) continue;
      if (plan.weight !== null || this.zoom > 2) write(names[dot], this.dots[dot], 400, theme.faint);
    }
  }

  paintScale(context) {
    const length = roundStep((120 / this.scale) * this.plan.unit);
    const [pixels, bottom] = [(length / this.plan.unit) * this.scale, this.height - 12];
    const style = css(this.theme.faint);
    Object.assign(context, { strokeStyle: style, fillStyle: style, lineWidth: 1, textBaseline: "bottom" });
    context.font = `11px ${this.theme.font}`;
    context.stroke(new Path2D(`M14.5 ${bottom - 4.5}v4h${pixels}v-4`));
    context.fillText(this.plan.distance(length), 19, bottom - 3);
  }
}

function boxAround(points) {
  const [[left, right], [top, bottom]] = [0, 1].map((axis) =>
    points.filter(isPlaced).reduce(
      ([low, high], point) => [Math.min(low, point[axis]), Math.max(high, point[axis])],
      [Infinity, -Infinity],
    ),
  );
  return { centre: [(left + right) / 2, (top + bottom) / 2], width: right - left, height: bottom - top };
}
