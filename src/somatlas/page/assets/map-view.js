// One picture of the map. It shows a scene: { layer, theme, borders, selection, outline, tags, labels }.
//
// Cells are painted pixel by pixel from a table of the unit under each, so that a new colouring costs the same on any
// map. Lines go on a second canvas, which is drawn again only when they change.

const MESH_FROM = 9; // pixels a step, from which the cells are parted by lines
const FADE = 0.6;

function sceneColours({ layer, theme, selection }, size) {
  const result = new Uint32Array(size);
  for (let unit = 0; unit < size; unit++) {
    const own = layer.colourOf(unit, theme);
    result[unit] = selection && !selection[unit] ? mix(own, theme.card, FADE) : own;
  }
  return result;
}

/** A scene's lines as [path data, colour, width in pixels], at `scale` pixels a step. Tangled borders are faint. */
function sceneLines({ theme, borders, isTangled, outline }, scale, weight = 1) {
  const width = weight * clamp(scale / 9, 1.2, 2.2);
  return [
    [meshWidth(scale) && !isTangled && borders, theme.card, 2.4 * width],
    isTangled ? [borders, mix(theme.border, theme.card, 0.55), 0.6 * width] : [borders, theme.border, width],
    [outline, theme.card, 2.6 * width],
    [outline, theme.ink, 1.3 * width],
  ].filter(([path]) => path);
}

const meshWidth = (scale) => (scale < MESH_FROM ? 0 : Math.min(scale / 18, 2));

const measure = document.createElement("canvas").getContext("2d");

function textWidth(text, font) {
  measure.font = font;
  return measure.measureText(text).width;
}

/**
 * Place tags { unit, number, text, colour, area } as boxes. One that would cover another shows its number only, and
 * one that would hide its own region stands beside it.
 */
function placeTags({ tags = [], labels, theme }, lattice, { scale, left, top }, width, height) {
  const all = tags
    .map((tag) => ({ ...tag, x: left + scale * lattice.x[tag.unit], y: top + scale * lattice.y[tag.unit] }))
    .filter(({ x, y }) => x > 0 && x < width && y > 0 && y < height)
    .map((tag) => ({ ...tag, name: tag.text, text: "", width: 24 }));
  const boxes = [];
  all.forEach((box) => {
    const across = scale * Math.sqrt(box.area);
    const inwards = box.y < height / 2 ? 1 : -1;
    if (across < 32) box.y += inwards * (across / 2 + 13);
    [box.x, box.y] = [clamp(box.x, 14, width - 14), clamp(box.y, 14, height - 14)];
    const isCovered = () => boxes.some((other) => Math.hypot(other.x - box.x, other.y - box.y) < 24);
    for (let tries = 0; tries < 4 && isCovered(); tries++) box.y += 6 * inwards;
    // Of many clusters, a small one gets its tag once the map is zoomed far enough.
    if (all.length <= 20 || !(isCovered() || across < 32)) boxes.push(box);
  });
  for (const box of boxes) {
    const text = shortenWords(box.name, width < 500 ? 22 : 32);
    const wide = 36 + textWidth(text, `600 12px ${theme.font}`);
    if ((width < 500 || all.length > 20) && 2 * scale * Math.sqrt(box.area) < wide) continue; // it would hide much of a small map
    const x = clamp(box.x, wide / 2 + 2, width - wide / 2 - 2);
    const covers = (other, y) => Math.abs(other.x - x) < (wide + other.width) / 2 + 3 && Math.abs(other.y - y) < 26;
    const isFree = (y) => y >= 14 && y <= height - 14 && !boxes.some((other) => other !== box && covers(other, y));
    const isHome = (y) => labels[lattice.unitAt((x - left) / scale, (y - top) / scale)] === box.number;
    const y = [0, 14, -14, 28, -28, 42, -42].map((dy) => box.y + dy).find((y, i) => isFree(y) && (!i || isHome(y)));
    if (y !== undefined) Object.assign(box, { text, x, y, width: wide });
  }
  return boxes;
}

class MapView {
  /** It fills `frame`, whose size the style sheet sets, and draws only while it is on or near the screen. */
  constructor(frame, lattice, { margin = 2, weight = 0.6 } = {}) {
    Object.assign(this, { frame, lattice, margin, weight, zoom: 1, near: false });
    this.centre = [lattice.width / 2, lattice.height / 2];
    [this.cells, this.lines] = [element("canvas"), element("canvas")];
    this.tags = element("div.tags");
    this.marker = element("i.marker", { hidden: true });
    frame.style.setProperty("--proportion", lattice.width / lattice.height);
    frame.prepend(this.cells, this.lines, this.tags, this.marker);
    new ResizeObserver(() => this.draw()).observe(frame);
    const watch = (entries) => {
      this.near = entries.at(-1).isIntersecting;
      this.draw();
    };
    new IntersectionObserver(watch, { rootMargin: "300px" }).observe(frame);
    addEventListener("beforeprint", () => watch([{ isIntersecting: true }]));
  }

  show(scene) {
    this.scene = scene;
    this.draw();
  }

  /** Where the map lies in the frame, in pixels. It cannot be moved out of sight. */
  fit() {
    const { lattice, margin } = this;
    [this.width, this.height] = [this.frame.clientWidth, this.frame.clientHeight];
    const room = [this.width - 2 * margin, this.height - 2 * margin];
    const scale = this.zoom * Math.min(room[0] / lattice.width, room[1] / lattice.height);
    this.centre = [lattice.width, lattice.height].map((length, i) => {
      const half = Math.min(length, room[i] / scale) / 2;
      return clamp(this.centre[i], half, length - half);
    });
    this.view = { scale, left: this.width / 2 - scale * this.centre[0], top: this.height / 2 - scale * this.centre[1] };
  }

  draw() {
    if (!this.near || !this.scene || !this.frame.clientWidth) return;
    this.fit();
    const { scene, view } = this;
    const place = [this.width, this.height, devicePixelRatio, ...Object.values(view)];
    if (this.differs("place", place)) this.resize();
    if (this.differs("cells", [...place, scene.layer, scene.theme, scene.selection])) this.paintCells();
    if (this.differs("lines", [...place, scene.theme, scene.borders, scene.outline])) this.strokeLines();
    if (this.differs("tags", [...place, scene.tags, scene.lit])) this.showTags();
  }

  differs(part, inputs) {
    const before = (this.drawn ??= {})[part];
    this.drawn[part] = inputs;
    return inputs.some((input, i) => input !== before?.[i]);
  }

  resize() {
    const [width, height] = [this.width, this.height].map((side) => Math.max(1, Math.round(side * devicePixelRatio)));
    if (width !== this.image?.width || height !== this.image.height) {
      for (const canvas of [this.cells, this.lines]) Object.assign(canvas, { width, height });
      this.image = new ImageData(width, height);
    }
    const [scale, left, top] = Object.values(this.view).map((length) => length * devicePixelRatio);
    this.units = this.lattice.raster(width, height, { scale, left, top });
    this.mark(-1);
  }

  paintCells() {
    const table = new Uint32Array(this.lattice.size + 1);
    table.set(sceneColours(this.scene, this.lattice.size).map((value) => value | 0xff000000));
    const [pixels, units] = [new Uint32Array(this.image.data.buffer), this.units];
    for (let i = 0; i < units.length; i++) pixels[i] = table[units[i]];
    this.cells.getContext("2d").putImageData(this.image, 0, 0);
  }

  strokeLines() {
    const { scene, lattice } = this;
    const { scale, left, top } = this.view;
    const lines = sceneLines(scene, scale, this.weight);
    if (meshWidth(scale)) {
      const seen = (unit) =>
        Math.abs(lattice.x[unit] - this.centre[0]) < this.width / scale / 2 + 1.5 &&
        Math.abs(lattice.y[unit] - this.centre[1]) < this.height / scale / 2 + 1.5;
      lines.unshift([lattice.sides((unit, other) => other < unit && seen(unit)), scene.theme.card, meshWidth(scale)]);
    }
    const context = this.lines.getContext("2d");
    context.reset();
    context.scale(devicePixelRatio, devicePixelRatio);
    context.transform(scale, 0, 0, scale, left, top);
    for (const [path, value, width] of lines) {
      Object.assign(context, { strokeStyle: css(value), lineWidth: width / scale, lineCap: "round" });
      context.stroke(new Path2D(path));
    }
  }

  showTags() {
    const boxes = placeTags(this.scene, this.lattice, this.view, this.width, this.height);
    this.tags.replaceChildren(...boxes.map(tagElement));
  }

  /** The point of a pointer event, in grid steps. */
  pointOf({ clientX, clientY }) {
    const box = this.frame.getBoundingClientRect();
    const { scale, left, top } = this.view;
    return [(clientX - box.left - left) / scale, (clientY - box.top - top) / scale];
  }

  unitUnder(event) {
    return this.view ? this.lattice.unitAt(...this.pointOf(event)) : -1;
  }

  pixelOf(unit) {
    const { scale, left, top } = this.view;
    return [left + scale * this.lattice.x[unit], top + scale * this.lattice.y[unit]];
  }

  mark(unit) {
    this.marker.hidden = unit < 0 || !this.view;
    if (this.marker.hidden) return;
    const [x, y] = this.pixelOf(unit);
    const width = `${clamp(0.8 * this.view.scale, 11, 44)}px`;
    Object.assign(this.marker.style, { left: `${x}px`, top: `${y}px`, width });
  }
}

function badge(number, value) {
  return element("b.badge", { style: { background: css(value) } }, String(number));
}

function tagElement({ x, y, number, text, colour }) {
  const style = { left: `${x}px`, top: `${y}px` };
  return element("span.tag", { style }, badge(number, colour), text && element("span", {}, text));
}
