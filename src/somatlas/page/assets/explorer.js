// The large map: it pans, zooms and selects, by pointer, touch and keyboard.

const CLICK_WITHIN = 5; // pixels
const LARGEST_STEP = 120;
const ARROWS = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };

class Explorer extends MapView {
  /** It calls `onPoint(unit or -1)`, and `onSelect(units, how)` with "replace", "add" or "toggle". */
  constructor(frame, lattice, { onPoint, onSelect }) {
    super(frame, lattice, { margin: 6, weight: 1 });
    Object.assign(this, { onPoint, onSelect, lassoing: false, pointers: new Map() });
    this.cursor = Math.floor(lattice.rows / 2) * lattice.cols + Math.floor(lattice.cols / 2);
    this.rope = svgElement("polygon");
    frame.append(svgElement("svg", { class: "lasso" }, [this.rope]));
    frame.addEventListener("pointerdown", (event) => this.press(event));
    frame.addEventListener("pointermove", (event) => this.move(event));
    frame.addEventListener("pointerup", (event) => this.release(event));
    frame.addEventListener("pointercancel", (event) => this.release(event));
    frame.addEventListener("pointerleave", (event) => event.pointerType !== "touch" && onPoint(-1));
    frame.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
    frame.addEventListener("keydown", (event) => this.key(event));
    frame.addEventListener("focus", () => frame.matches(":focus-visible") && onPoint(this.cursor));
    frame.addEventListener("blur", () => onPoint(-1));
    addEventListener("resize", () => onPoint(-1)); // or the tip would stay beyond the edge of a narrowed page
  }

  /** Zoom so that the point `fixed`, in grid steps, stays where it is on the screen. */
  zoomBy(factor, fixed = this.centre) {
    const zoom = clamp(this.zoom * factor, 1, Math.max(3, (LARGEST_STEP * this.zoom) / this.view.scale));
    this.centre = this.centre.map((part, i) => fixed[i] + ((part - fixed[i]) * this.zoom) / zoom);
    this.zoom = zoom;
    this.frame.classList.toggle("zoomed", zoom > 1);
    this.moved();
  }

  moved() {
    this.onPoint(-1);
    this.fit();
    requestAnimationFrame(() => this.draw());
  }

  press(event) {
    if (event.button || !this.view) return;
    this.frame.setPointerCapture(event.pointerId);
    this.pointers.set(event.pointerId, event);
    const alone = this.pointers.size === 1;
    this.start = alone ? event : null; // it stays set for as long as this may be a click
    this.loop = alone && (this.lassoing || event.shiftKey) ? [this.pointOf(event)] : null;
  }

  move(event) {
    const last = this.pointers.get(event.pointerId);
    if (!last) return this.onPoint(this.unitUnder(event));
    const apart = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);
    if (this.start && apart(event, this.start) < CLICK_WITHIN) return;
    this.start = null;
    this.pointers.set(event.pointerId, event);
    const { scale, left, top } = this.view;
    if (this.loop) {
      this.loop.push(this.pointOf(event));
      return this.rope.setAttribute("points", this.loop.map(([x, y]) => [left + scale * x, top + scale * y]).join(" "));
    }
    const other = [...this.pointers.values()].find((pointer) => pointer !== event);
    if (other) return this.zoomBy(apart(event, other) / (apart(last, other) || 1), this.pointOf(other));
    this.centre = [
      this.centre[0] - (event.clientX - last.clientX) / scale,
      this.centre[1] - (event.clientY - last.clientY) / scale,
    ];
    this.moved();
  }

  release(event) {
    if (!this.pointers.delete(event.pointerId)) return;
    const { start, loop } = this;
    [this.start, this.loop] = [null, null];
    this.rope.removeAttribute("points");
    if (event.type === "pointercancel") return;
    const adding = event.ctrlKey || event.metaKey;
    if (start) {
      const unit = this.unitUnder(event);
      if (unit >= 0) this.cursor = unit;
      this.onSelect(unit < 0 ? [] : [unit], adding || event.shiftKey ? "toggle" : "replace");
      this.onPoint(unit);
    } else if (loop) {
      this.onSelect(this.lattice.within(loop), adding ? "add" : "replace");
    }
  }

  /** A plain wheel scrolls the page, unless the map is zoomed. A pinch on a touchpad arrives with the Ctrl key. */
  wheel(event) {
    if (!this.view || !(event.ctrlKey || event.metaKey || this.zoom > 1)) return;
    event.preventDefault();
    this.zoomBy(Math.exp(-clamp(event.deltaY, -30, 30) / 120), this.pointOf(event));
  }

  key(event) {
    const { key, shiftKey } = event;
    if (event.ctrlKey || event.metaKey || event.altKey || !this.view) return;
    const factor = { "+": 1.5, "=": 1.5, "-": 1 / 1.5, 0: 0 }[key];
    const { rows, cols, x, y } = this.lattice;
    const before = this.cursor;
    if (key in ARROWS) {
      const [down, across] = ARROWS[key];
      this.cursor =
        clamp(Math.floor(before / cols) + down, 0, rows - 1) * cols + clamp((before % cols) + across, 0, cols - 1);
      if (shiftKey) this.onSelect([before, this.cursor], "add");
    } else if (key === "Enter" || key === " ") {
      this.onSelect([before], shiftKey ? "toggle" : "replace");
    } else if (factor !== undefined) {
      this.zoomBy(factor);
    } else {
      return;
    }
    event.preventDefault();
    this.centre = [x[this.cursor], y[this.cursor]];
    this.draw();
    this.onPoint(this.cursor);
  }
}
