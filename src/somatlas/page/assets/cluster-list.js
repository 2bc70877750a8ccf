// The list of clusters, and the controls that edit them.

const CHARTS_PER_CLUSTER = 3;
const MOST_FILLED_MENUS = 30; // with more clusters, a menu of the others is filled when it is reached

class ClusterList {
  /** `onSelect(units)` is called when a cluster is chosen. Without the slider in the page, nothing can be edited. */
  constructor(clustering, data, onSelect) {
    Object.assign(this, { clustering, data, onSelect, slider: byId("count") });
    if (!this.slider) return;
    this.slider.max = data.cuts.length - 1;
    this.slider.disabled = data.cuts.length < 2;
    byId("run-count").append(new Option("", clustering.first.at));
    this.slider.oninput = () => clustering.slideTo(this.slider.valueAsNumber);
    byId("reset-edits").onclick = () => clustering.reset();
    byId("save-edits").onclick = () => saveEdits((clustering.saved = clustering.text()));
    offerUndo(
      () => clustering.travel(clustering.past, clustering.future),
      () => clustering.travel(clustering.future, clustering.past),
    );
    // A place of the slider is quickly found again. Names and merges are not.
    const isUnsaved = () => clustering.state.edited.some(isWorkedOn) && clustering.text() !== clustering.saved;
    const restore = ({ state, past, future }, tell) => Object.assign(clustering, { past, future }).enter(state, tell);
    const identity = clustering.openingText + data.cuts.map(({ key }) => key);
    this.storage = new EditStorage(identity, isUnsaved, restore);
    const stored = this.storage.read();
    if (stored) restore(stored, false);
  }

  show() {
    const { clustering, slider } = this;
    this.cards = clustering.clusters.map((cluster, k) => this.card(cluster, k));
    rebuild(byId("cluster-list"), this.cards);
    if (!slider) return;
    const { state, past, future } = clustering;
    const count = clustering.cut.descriptions.length;
    slider.value = state.at;
    const noun = this.data.cluster_noun;
    slider.ariaValueText = counted(count, noun);
    const left = clustering.clusters.length;
    byId("count-value").textContent = left < count ? `${left} (from ${count})` : counted(count, noun);
    const isChanged = clustering.text() !== clustering.openingText;
    byId("edits").hidden = !isChanged && !past.length && !future.length;
    [byId("undo").disabled, byId("redo").disabled, byId("reset-edits").disabled] = [
      !past.length,
      !future.length,
      !isChanged,
    ];
    const elsewhere = state.edited.filter((own) => own.count !== count && isWorkedOn(own)).map((own) => own.count);
    const kept = elsewhere.length && `Your edits at ${elsewhere.join(", ")} clusters are kept and saved too.`;
    const opening = clustering.opening.clusters.length;
    const isStale = byId("verdict")?.classList.toggle("faint", state.at !== clustering.first.at || left !== opening);
    const scope = isStale && `The verdict at the top is on the run's ${counted(opening, noun)}.`;
    byId("effect").textContent = [clustering.said, kept, scope].filter(Boolean).join(" ");
    if (state !== clustering.first || past.length || future.length) this.storage.write({ state, past, future });
  }

  /** Say how many matches each cluster has, given those of each unit, and list those with any, the most first. */
  showMatches(counts) {
    const [{ cards }, list] = [this, byId("cluster-list")];
    const found = this.clustering.clusters.map(({ units }) => (counts ? sum(units.map((unit) => counts[unit])) : 0));
    const sorted = range(cards.length)
      .sort((a, b) => found[b] - found[a])
      .map((k) => cards[k]);
    if (sorted.some((card, i) => card !== list.children[i])) rebuild(list, sorted);
    found.forEach((count, k) => {
      cards[k].querySelector(".matches").textContent = count ? `${WHOLE.format(count)} found of ` : "";
      cards[k].hidden = Boolean(counts) && !count;
    });
    const left = cards.filter((card) => card.hidden).length;
    byId("unmatched").hidden = !left;
    byId("unmatched").textContent = `Nothing was found in ${counted(left, "cluster")}, left out here.`;
  }

  card(cluster, k) {
    const { name, caption, description, evidence, size, share, units, colour } = cluster;
    const heading = name || (this.clustering.noun === "row" ? caption : description);
    const title = element("h3", { id: `title-${k}`, title: evidence }, heading);
    const facts = element(
      "p.size",
      {},
      element("span.matches"),
      element("b", {}, counted(size, this.clustering.noun)),
      ` · ${percent(share, 1)}`,
    );
    const label = labelLine(this.data.label, units);
    if (label) facts.append(` · ${label}`);
    const profile = profileOf(this.data.distributions, units).filter(({ own }) => sum(own.totals));
    // The charts show the columns that the words name, or without any those that differ most.
    const place = ({ distribution }) => `; ${evidence}`.indexOf(`; ${distribution.title} `);
    const named = profile.filter((own) => place(own) >= 0).sort((a, b) => place(a) - place(b));
    const charts = (named.length ? named : profile).slice(0, CHARTS_PER_CLUSTER).map(chart);
    const onclick = () => this.onSelect(units);
    const select = element("button.link", { id: `select-${k}`, ariaLabel: `Inspect cluster ${k}`, onclick }, "Inspect");
    const actions = element("div.actions", {}, select, ...(this.slider ? this.editors(cluster, k) : []));
    const more = heading !== description && element("p", { title: evidence }, description);
    const words = element("div.words", {}, title, more, facts);
    const style = { "--tint": css(colour) };
    return element("li.cluster", { style }, badge(k, colour), words, element("div.charts", {}, ...charts), actions);
  }

  editors({ from }, k) {
    const { clustering } = this;
    const rename = element("button.link", { id: `rename-${k}`, ariaLabel: `Rename cluster ${k}` }, "Rename");
    rename.onclick = () =>
      byId(`title-${k}`) &&
      editName(byId(`title-${k}`), {
        name: clustering.clusters[k].name,
        label: `Name of cluster ${k}`,
        homeId: rename.id,
        onName: (name) => clustering.rename(k, name),
      });
    const merge = element(
      "select.link",
      { id: `merge-${k}`, ariaLabel: `Merge cluster ${k} with` },
      new Option("Merge with…", ""),
    );
    const option = ({ caption }, i) => (i === k ? [] : new Option(`${i} · ${shorten(caption, 50)}`, i));
    const fill = () => merge.length > 1 || merge.append(...clustering.clusters.flatMap(option));
    if (clustering.clusters.length <= MOST_FILLED_MENUS) fill();
    else merge.onfocus = merge.onpointerdown = fill;
    offerChoice(merge, (other) => byId(`rename-${clustering.merge(k, Number(other))}`).focus());
    const onclick = () => clustering.split(k);
    const split = element("button.link", { id: `split-${k}`, ariaLabel: `Unmerge cluster ${k}`, onclick }, "Unmerge");
    return [rename, clustering.clusters.length > 1 && merge, from.length > 1 && split];
  }
}
