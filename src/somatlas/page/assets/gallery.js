// Small maps side by side, each with the value of the unit that is pointed at in any of them.

class Gallery {
  /** `section` holds a `.panels` element and export buttons. `onChoose(layer)` is called when a map is clicked. */
  constructor(section, lattice, layers, { onPoint, onChoose }) {
    this.panels = layers.map((layer) => {
      const [frame, value, legend] = [element("div.frame"), element("span.value"), element("div")];
      const view = new MapView(frame, lattice);
      const title = element("button.plain", { title: `Show ${layer.title} on the large map` }, layer.title);
      frame.onpointermove = (event) => onPoint(view.unitUnder(event));
      frame.onpointerleave = () => onPoint(-1);
      frame.onclick = title.onclick = () => onChoose(layer);
      const caption = element("figcaption", {}, title, value);
      const note = layer.note && element("p.note", {}, layer.note);
      section.querySelector(".panels").append(element("figure.panel", {}, caption, frame, legend, note));
      return { layer, view, value, legend };
    });
    offerExport(section, () => {
      const { view } = this.panels[0];
      return [
        svgFigure(
          this.panels.map((panel) => panel.view.scene),
          lattice,
          view,
        ),
        section.querySelector("h2").textContent,
      ];
    });
  }

  show({ theme, borders, isTangled, outline }) {
    for (const { layer, view, legend } of this.panels) {
      if (theme !== view.scene?.theme) legend.replaceChildren(legendElement(layer.legend(theme)));
      view.show({ layer, theme, borders: isTangled ? "" : borders, outline });
    }
  }

  mark(unit) {
    for (const { layer, view, value } of this.panels) {
      view.mark(view.near ? unit : -1);
      value.textContent = unit < 0 || !view.near ? "" : shorten(layer.describe(unit), 40);
    }
  }
}
