// The rows by two columns, with the clusters' centres as handles to drag.

const MARGINS = { left: 62, right: 16, top: 12, bottom: 26 };
const DRAG_FROM = 4; // pixels

/** The index of the stop whose feature is nearest to `feature`. */
function stopNear({ features }, feature) {
  return range(features.length).reduce((a, b) =>
    Math.abs(features[b] - feature) < Math.abs(features[a] - feature) ? b : a,
  );
}

/** About `count` ticks as [place, text]. Numbers are round, also where a long tail has made the scale uneven. */
function ticksOf({ distribution: { axis, names, size }, low, high }, count) {
  if (!axis)
    return range(size)
      .filter((level) => level % Math.ceil(size / count / 3) === 0)
      .map((level) => [level + 0.5, names[level]]);
  const reach = (high - low) / Math.max(count, 2);
  if (axis.answer) return axis.ends.map((text, i) => [i + 0.5, text]).filter(([place]) => place >= low && place <= high);
  const [least, middle, most] = [low, (low + high) / 2, high].map((place) => valueAt(axis, place));
  if (axis.kind !== "date" && Math.abs(least + most - 2 * middle) < 1e-3 * (most - least)) {
    const rough = (most - least) / (count + 1);
    const step = [1, 2, 5, 10].map((times) => times * 10 ** Math.floor(Math.log10(rough))).find((own) => own >= rough);
    const values = range(count + 2).map((i) => (Math.ceil(least / step) + i) * step);
    const placeAt = (value) => low + ((high - low) * (value - least)) / (most - least);
    return values.filter((value) => value <= most).map((value) => [placeAt(value), spell(value, axis, step / 10)]);
  }
  const places = range(401).map((i) => low + ((high - low) * i) / 400);
  const ticks = range(Math.max(count, 2)).map((i) => {
    const [from, to] = [i + 0.12, i + 0.88].map((end) => valueAt(axis, low + end * reach));
    let value = (from + to) / 2;
    if (axis.kind !== "date" && to > from) {
      const power = 10 ** Math.ceil(Math.log10(to - from));
      const multiples = [1, 0.5, 0.2, 0.1].map((share) => Math.round(value / (share * power)) * share * power + 0);
      value = multiples.find((round) => round >= from && round <= to) ?? value;
    }
    return [places.find((place) => valueAt(axis, place) >= value) ?? high, spell(value, axis, (to - from) / 10)];
  });
  return ticks.filter(([, text], i) => text !== ticks[i - 1]?.[1]);
}

class Scatter {
  /** `onCluster(node)` and `onRow(row)` take a click on a centre or on a row. */
  constructor(model, { onCluster, onRow }) {
    Object.assign(this, { model, onCluster, frame: byId("scatter"), canvas: byId("points"), handles: new Map() });
    const { distributions } = model.data;
    const sorted = range(distributions.length).sort((a, b) => byTitle(distributions[a], distributions[b]));
    this.pickers = ["across", "up"].map((id, i) => {
      byId(id).append(...sorted.map((own) => new Option(shorten(distributions[own].title, 60), own)));
      byId(id).value = Math.min(i, distributions.length - 1);
      byId(id).onchange = () => this.show(this.scene);
      return byId(id);
    });
    this.canvas.onclick = ({ offsetX, offsetY }) => {
      const apart = (row) => Math.hypot(this.points[0][row] - offsetX, this.points[1][row] - offsetY) || Infinity;
      const nearest = range(model.count).reduce((a, b) => (apart(b) < apart(a) ? b : a));
      onRow(apart(nearest) < 12 ? nearest : -1);
    };
  }

  /** One axis: from a place among a column's bins to a pixel, and back. Categories are bands. */
  axis(which) {
    const i = Number(this.pickers[which].value);
    const [column, distribution] = [this.model.data.columns[i], this.model.data.distributions[i]];
    const ends = column.stops && [0, -1].map((end) => (column.features.at(end) - column.origin) / column.step);
    const [low, high] = ends ? [Math.min(0, ends[0]), Math.max(distribution.size, ends[1])] : [0, distribution.size];
    const { clientWidth, clientHeight } = this.frame;
    const [from, to] = which
      ? [clientHeight - MARGINS.bottom - 8, MARGINS.top + 4]
      : [MARGINS.left + 8, clientWidth - MARGINS.right];
    const pixel = (place) => from + (to - from) * clamp((place - low) / (high - low), 0, 1);
    const place = (at) => low + (high - low) * clamp((at - from) / (to - from), 0, 1);
    return { i, column, distribution, pixel, place, low, high, offset: ends ? 0 : 0.5 };
  }

  /** A scene is { figures, theme, chosen, row }. */
  show(scene) {
    this.scene = scene;
    const { model, canvas, frame } = this;
    const { figures, theme, chosen, row: marked } = scene;
    const { nodes, units } = figures.state;
    this.axes = [0, 1].map((which) => this.axis(which));
    this.points = this.axes.map(({ i, pixel, offset }, which) => {
      // Rows of one category or one small whole number are spread over its band, each always to the same spot.
      const places = placesOf(model, i);
      const banded = offset || places.every((place) => !(Math.abs(place - Math.floor(place) - 0.5) > 1e-3));
      const spread = (row) => (banded ? offset - 0.35 + 0.7 * ((row * (which ? 0.7548777 : 0.5698403)) % 1) : 0);
      return places.map((place, row) => pixel(place + spread(row)));
    });
    const pen = clearedCanvas(canvas, frame);
    this.drawAxes(pen, theme);

    const inside = new Set(nodes[chosen].leaves);
    const radius = clamp(62 / Math.sqrt(model.count), 1.1, 3.6);
    const [xs, ys] = this.points;
    const byLeaf = Map.groupBy(range(model.count), (row) => units[row]);
    const order = nodes
      .at(-1)
      .leaves.toSorted((a, b) => inside.has(a) - inside.has(b) || figures.share(b) - figures.share(a));
    for (const leaf of order) {
      pen.fillStyle = css(mix(nodes[leaf].colour, theme.ink, 0.14));
      pen.globalAlpha = inside.has(leaf) ? 0.9 : 0.4;
      for (const row of byLeaf.get(leaf) ?? []) {
        if (radius < 1.6) pen.fillRect(xs[row] - radius, ys[row] - radius, 2 * radius, 2 * radius);
        else pen.fill(circle(xs[row], ys[row], radius));
      }
    }
    Object.assign(pen, { globalAlpha: 1, strokeStyle: css(theme.ink), lineWidth: 2 });
    if (marked >= 0) pen.stroke(circle(xs[marked], ys[marked], 7));
    this.showHandles(nodes, inside);
  }

  drawAxes(pen, theme) {
    const [width, height] = [this.frame.clientWidth, this.frame.clientHeight];
    Object.assign(pen, { font: `11px ${theme.font}`, textBaseline: "middle" });
    this.axes.forEach((axis, which) => {
      const ticks = ticksOf(axis, which ? Math.floor(height / 60) : Math.floor(width / 110));
      const room = which ? MARGINS.left : (width - MARGINS.left) / ticks.length - 6;
      for (const [place, text] of ticks) {
        const [words, line] = [fitted(text, pen.font, room), Math.round(axis.pixel(place))];
        pen.fillStyle = css(theme.blank);
        if (which) pen.fillRect(MARGINS.left + 4, line, width - MARGINS.left - MARGINS.right, 1);
        else pen.fillRect(line, MARGINS.top, 1, height - MARGINS.top - MARGINS.bottom);
        Object.assign(pen, { fillStyle: css(theme.faint), textAlign: which ? "right" : "center" });
        pen.fillText(words, ...(which ? [MARGINS.left, line] : [line, height - MARGINS.bottom / 2]));
      }
    });
  }

  /** A handle outlives the redrawing, or it would lose the pointer that drags it. */
  showHandles(nodes, inside) {
    for (const [label, handle] of this.handles) handle.hidden = leafOf(nodes, label) < 0;
    for (const leaf of nodes.at(-1).leaves) {
      const { label, cluster, colour, vector } = nodes[leaf];
      if (!this.handles.has(label)) this.handles.set(label, this.frame.appendChild(this.handle(label)));
      const [left, top] = this.axes.map(
        ({ i, pixel, offset }) => `${pixel(placeOf(this.model, i, vector) + offset)}px`,
      );
      Object.assign(this.handles.get(label).style, { left, top, background: css(colour) });
      Object.assign(this.handles.get(label), { textContent: cluster, title: `Drag to move cluster ${cluster}` });
      this.handles.get(label).classList.toggle("aside", !inside.has(leaf));
    }
  }

  handle(label) {
    const { model } = this;
    const title = `Drag to move cluster ${label}`;
    const handle = element("button.centre", { id: `centre-${label}`, title, tabIndex: -1 }, String(label));
    handle.onpointerdown = (down) => {
      if (down.button) return;
      const leaf = leafOf(model.kept.nodes, label);
      const start = [parseFloat(handle.style.left), parseFloat(handle.style.top)];
      let step = null;
      handle.setPointerCapture(down.pointerId);
      this.onCluster(leaf);
      handle.onpointermove = ({ clientX, clientY }) => {
        const shift = [clientX - down.clientX, clientY - down.clientY];
        if (!step && Math.hypot(...shift) < DRAG_FROM) return;
        const to = this.axes.flatMap(({ i, column, distribution, place }, which) => {
          const wanted = place(start[which] + shift[which]);
          if (column.stops)
            return [[distribution.title, column.stops[stopNear(column, column.origin + wanted * column.step)]]];
          const level = Math.min(Math.floor(wanted), distribution.size - 1);
          return level === placeOf(model, i, model.kept.nodes[leaf].vector)
            ? []
            : [[distribution.title, distribution.names[level]]];
        });
        model.preview((step = { do: "move", cluster: label, to: Object.fromEntries(to) }));
      };
      handle.onpointerup = handle.onpointercancel = ({ type }) => {
        handle.onpointermove = handle.onpointerup = handle.onpointercancel = null;
        if (step && type === "pointerup" && Object.keys(step.to).length) model.make(step);
        else model.preview(null);
      };
    };
    return handle;
  }
}

function circle(x, y, radius) {
  const path = new Path2D();
  path.arc(x, y, radius, 0, 2 * Math.PI);
  return path;
}
