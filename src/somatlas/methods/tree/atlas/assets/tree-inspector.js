// The side panel: the selected node or row, and the controls that edit it.

const COLUMNS_AT_FIRST = 6;

class Inspector {
  /** `onChoose(node)` selects a node. */
  constructor(model, onChoose) {
    Object.assign(this, { model, onChoose, expanded: false, sliders: new Map(), editable: model.count > 0 });
    byId("all-columns").onclick = () => {
      this.expanded = true;
      this.show(this.figures, this.node, -1);
    };
  }

  show(figures, node, row) {
    Object.assign(this, { figures, node });
    [byId("node-pane").hidden, byId("row-pane").hidden] = [row >= 0, row < 0];
    if (row >= 0) return this.showRow(row);
    const { label, cluster, colour, members: leaves, parent } = figures.nodes[node];
    const [description, evidence] = figures.words(node);
    const name =
      label >= 0 ? figures.caption(node) : parent < 0 ? "The whole tree" : `A fork of ${counted(clustersUnder(figures.nodes, node).length, "cluster")}`;
    const growth = figures.growth(node);
    rebuild(byId("node-words"), [
      label >= 0 ? badge(cluster, colour) : element("i.badge", { style: { background: css(colour) } }),
      element(
        "div.words",
        {},
        element("h3", { id: "node-title", title: evidence }, name),
        name !== description && parent >= 0 && element("p", { title: evidence }, description),
        element(
          "p.size",
          { role: "status" },
          element("b", {}, figures.size(node)),
          growth && element("b.growth", {}, ` ${growth}`),
          ["", percent(figures.share(node), 1), labelLine(figures.label, leaves)]
            .filter((part, i) => part || !i)
            .join(" · "),
        ),
      ),
    ]);
    rebuild(byId("node-actions"), label >= 0 ? this.leafActions(cluster, label) : this.forkActions());
    rebuild(byId("node-fork"), label >= 0 ? [] : this.forkTable());
    byId("hints").hidden = parent >= 0;
    const profile = parent < 0 && label < 0 ? [] : profileOf(figures.distributions, leaves);
    // While a cluster moves, its columns keep their places.
    const subject = `${labelsUnder(figures.nodes, node)}`;
    if (subject !== this.subject) {
      this.subject = subject;
      this.order = profile.map(({ distribution }) => figures.distributions.indexOf(distribution));
      byId("node-columns").replaceChildren();
      this.sliders.clear();
    }
    const shown = this.order.slice(0, this.expanded ? Infinity : COLUMNS_AT_FIRST);
    for (const i of shown)
      this.showColumn(
        i,
        profile.find(({ distribution }) => distribution === figures.distributions[i]),
      );
    byId("node-columns").style.setProperty("--tint", css(colour));
    byId("columns-note").hidden = !shown.length;
    byId("move-note").hidden = label < 0 || !this.editable;
    byId("all-columns").hidden = shown.length === this.order.length;
    byId("all-columns").textContent = `Show all ${this.order.length} columns`;
  }

  /** A column's chart is drawn anew. The control below it stays, since a pointer may be holding it. */
  showColumn(i, compared) {
    const { label, vector } = this.figures.nodes[this.node];
    if (!this.sliders.has(i)) {
      const control = label >= 0 && this.editable && this.control(i, label);
      const reading = control && this.model.data.columns[i].stops && element("p.ends");
      const cell = element("div.column", {}, element("div"), control, reading);
      this.sliders.set(i, { control, reading, cell: byId("node-columns").appendChild(cell) });
    }
    const { cell, control, reading } = this.sliders.get(i);
    cell.firstChild.replaceWith(chart(compared));
    if (!control) return;
    const [column, words] = [this.model.data.columns[i], this.figures.valueOf(i, vector)];
    if (column.stops) {
      control.value = stopNear(column, vector[column.first]);
      control.ariaValueText = words;
      reading.replaceChildren(element("span", {}, "Centre ", element("b", {}, words)));
    } else {
      control.options[0].text = `Centre: ${words}`;
      control.selectedIndex = 0;
    }
  }

  control(i, cluster) {
    const { model } = this;
    const [{ stops }, { title, names }] = [model.data.columns[i], model.data.distributions[i]];
    const named = { id: `move-${i}`, ariaLabel: `Move cluster ${cluster} in ${title}` };
    const control = stops
      ? element("input", { ...named, type: "range", min: 0, max: stops.length - 1 })
      : element("select", named, new Option("", ""), ...names.map((name, level) => new Option(shorten(name, 60), level)));
    const step = (at = control.value) => ({ do: "move", cluster, to: { [title]: (stops ?? names)[at] } });
    if (stops) control.oninput = () => model.preview(step());
    if (stops) control.onchange = () => model.make(step());
    else offerChoice(control, (level) => model.make(step(level)));
    // A slider that is let go where it began reports no change.
    control.onblur = control.onpointerup = () => setTimeout(() => model.draft && model.preview(null));
    return control;
  }

  /** A list of the clusters other than `label`. It calls `onPick(label)`. */
  clusterPicker(id, prompt, label, onPick) {
    const { nodes } = this.figures;
    const options = clustersUnder(nodes, nodes.length - 1)
      .filter((other) => other !== label)
      .map((other) => new Option(`${other} · ${shorten(this.figures.caption(leafOf(nodes, other)), 50)}`, other));
    const picker = element("select", { id, ariaLabel: prompt }, new Option(prompt, ""), ...options);
    offerChoice(picker, (other) => onPick(Number(other)));
    return options.length > 0 && picker;
  }

  leafActions(cluster, label) {
    const { model } = this;
    const rename = element("button", { id: "rename", onclick: () => this.rename(cluster) }, "Rename");
    if (!this.editable) return [model.data.edits && rename];
    const merge = (other) => model.make({ do: "merge", clusters: [cluster, other].sort((a, b) => a - b), union: true });
    const split = element("button", { id: "split", title: "Divide this cluster's rows in two" }, "Split");
    split.onclick = () => {
      const into = model.halves(this.node);
      if (into) model.make({ do: "split", cluster: label, into });
      else split.replaceWith(element("span.note", { role: "alert" }, "It does not hold two different rows."));
    };
    const picker = this.clusterPicker("merge", "Merge with…", cluster, merge);
    return [rename, picker, split];
  }

  forkActions() {
    const clusters = clustersUnder(this.figures.nodes, this.node);
    const onclick = () => this.model.make({ do: "merge", clusters, union: true });
    const isRoot = this.figures.nodes[this.node].parent < 0;
    return [
      this.editable &&
        !isRoot &&
        clusters.length > 1 &&
        element("button", { id: "merge", onclick }, `Merge these ${clusters.length} into one`),
    ];
  }

  rename(cluster) {
    const [name, title] = [this.model.state.names[cluster], byId("node-title")];
    if (!title) return;
    const onName = (own) => this.model.make({ do: "rename", cluster, name: own });
    editName(title, { name, label: `Name of cluster ${cluster}`, homeId: "rename", onName });
  }

  /** A node as a button that selects it. */
  link(node, words) {
    const { cluster: label, colour, leaves } = this.figures.nodes[node];
    const mark = label < 0 ? element("i.badge", { style: { background: css(colour) } }) : badge(label, colour);
    const title = label < 0 ? `Fork of ${leaves.length} clusters` : `Cluster ${label}`;
    return element("button.plain.mark", { title, onclick: () => this.onChoose(node) }, mark, words);
  }

  forkTable() {
    const { figures, node } = this;
    const { left, right } = figures.nodes[node];
    const heads = [left, right].map((child) => element("th", {}, this.link(child, `${figures.count(figures.state.sizes[child])} rows`)));
    const lines = figures.contrasts(node, 4).map((contrast) => {
      const cells = [contrast.left, contrast.right].map((words) => element("td", { title: words }, shorten(words, 60)));
      return element(
        "tr",
        {},
        element("th", { scope: "row", title: contrast.title }, shorten(contrast.title, 60)),
        ...cells,
      );
    });
    const head = element("thead", {}, element("tr", {}, element("th", {}, "What parts it"), ...heads));
    return [element("table", {}, head, element("tbody", {}, ...lines))];
  }

  showRow(row) {
    const { figures, model } = this;
    const { rows, distributions, indices } = model.data;
    const leaf = figures.state.units[row];
    const { cluster: label } = figures.nodes[leaf];
    const reasons = figures.explain(row).map(({ own, rival, column }) => {
      const { title } = distributions[column];
      const cell = rows.cells[rows.names.indexOf(title)]?.()[row];
      const [ours, theirs] = [own, rival].map((node) =>
        this.link(node, figures.valueOf(column, figures.nodes[node].vector)),
      );
      const fact = element("p", {}, `${shorten(title, 60)} is `, element("b", {}, shorten(cell || "missing", 60)));
      return element("li", {}, fact, element("p.versus", {}, "nearer to", ours, "than to", theirs));
    });
    const teach = (cluster) => {
      const { nodes } = figures;
      const nearer = (a, b) => (model.cost(row, nodes[b].vector) < model.cost(row, nodes[a].vector) ? b : a);
      const nearest = nodes[leafOf(nodes, cluster)].members.reduce(nearer);
      const step = { do: "teach", cluster: nodes[nearest].label, row: indices[row] };
      if (model.teach(model.kept, step).nodes) model.make(step);
      else byId("teach").replaceWith(element("span.note", { role: "alert" }, "Another cluster lies on this very row."));
    };
    rebuild(byId("row-pane"), [
      element("h3", {}, `Row ${rows.numbers[row]}`),
      element("p.home", {}, this.link(leaf, shorten(figures.caption(leaf), 200))),
      reasons.length && element("h4", {}, "What decides each fork on its way"),
      element("ol.reasons", {}, ...reasons),
      element("div.actions", {}, this.clusterPicker("teach", "It belongs in…", label, teach)),
      reasons.length &&
        element("p.note", {}, "That cluster moves just far enough to win the row, and may win others too."),
    ]);
  }
}
