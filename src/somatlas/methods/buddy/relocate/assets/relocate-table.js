// The table of sites: each one's move, and its load before and at the stage that is shown.

const SITES_PER_PAGE = 20;

class SiteTable {
  constructor(plan, onChoose) {
    Object.assign(this, { plan, onChoose, sorting: 0, descending: false });
    byId("search").oninput = () => this.turnTo(0);
    this.pager = new Pager(SITES_PER_PAGE, (first) => this.turnTo(first));
  }

  show(stage, chosen) {
    const isNew = chosen >= 0 && chosen !== this.chosen;
    Object.assign(this, { stage, chosen });
    const place = isNew ? this.listed().indexOf(chosen) : -1;
    this.turnTo(place < 0 ? this.pager.first : place - (place % SITES_PER_PAGE));
  }

  /** Each has a title, a site's value to sort by, and that as text. NaN is an empty cell. */
  columns() {
    const { plan, stage } = this;
    const rank = (site) => stage.ranks[site];
    const service = (value) => plan.service(value);
    const mean =
      ({ loads, means }) =>
      (site) =>
        loads[site] ? means[site] : NaN;
    const goal = (site) => {
      const action = plan.actionOf(stage, site);
      if (action === "stay") return plan.sites.free[site] ? "stays" : "fixed";
      return action === "close" ? "closes" : plan.goalOf(stage, site);
    };
    return [
      [plan.isMovesOnly ? "Move" : "Change", rank, String],
      ["Site", (site) => plan.nameOf(site)],
      ["New place", goal],
      ["Moved", (site) => stage.moved[site] || NaN, (value) => plan.distance(value)],
      ["Gain", (site) => stage.curve?.[rank(site) - 1] - stage.curve?.[rank(site)], service],
      ["Load before", (site) => plan.before.loads[site], amount],
      ["Load after", (site) => stage.loads[site], amount],
      ...(stage.capacities ? [["Capacity", (site) => stage.capacities[site], amount]] : []),
      [`Mean ${plan.measure} before`, mean(plan.before), service],
      [`Mean ${plan.measure} after`, mean(stage), service],
    ].map(([title, value, text]) => ({ title, value, text }));
  }

  listed() {
    const { value, text } = this.columns()[this.sorting];
    const wanted = byId("search").value.trim().toLowerCase();
    const words = (site) => `${this.plan.nameOf(site)}\n${this.stage.near?.()[site] ?? ""}`.toLowerCase();
    const values = range(this.plan.size).map(value);
    const compare = text ? (a, b) => a - b : new Intl.Collator("en", { numeric: true }).compare;
    const emptyLast = (a, b) => Number.isNaN(a) - Number.isNaN(b);
    return range(this.plan.size)
      .filter((site) => this.plan.actionOf(this.stage, site) && words(site).includes(wanted))
      .sort(
        (a, b) =>
          emptyLast(values[a], values[b]) || (this.descending ? -1 : 1) * compare(values[a], values[b]) || a - b,
      );
  }

  turnTo(first) {
    const [columns, listed] = [this.columns(), this.listed()];
    const page = this.pager.turnTo(first, listed, "No site has such a name.");
    const heaviest = Math.max(greatest(this.plan.before.loads), greatest(this.stage.loads));
    const withBars = (cells, bars) => element("tr", {}, ...cells.toSpliced(7, 0, bars));
    const heads = columns.map((column, i) => this.head(column, i));
    rebuild(byId("site-table").tHead, [withBars(heads, element("th", { ariaLabel: "The two loads as bars" }))]);
    const row = (site) => {
      const [before, after] = [this.plan.before, this.stage].map(({ loads }) => loads[site] / heaviest);
      const bars = element("td.loads", { style: { "--before": before, "--after": after } });
      const node = withBars(
        columns.map((column, i) => this.cell(column, i, site)),
        bars,
      );
      node.classList.toggle("marked", site === this.chosen);
      node.onclick = () => this.onChoose(site === this.chosen ? -1 : site);
      return node;
    };
    rebuild(byId("site-table").tBodies[0], page.map(row));
  }

  head({ title, text }, i) {
    const onclick = () => {
      [this.descending, this.sorting] = [i === this.sorting ? !this.descending : i > 2, i];
      this.turnTo(0);
    };
    const ariaSort = i !== this.sorting ? null : this.descending ? "descending" : "ascending";
    return element(
      text ? "th.number" : "th",
      { ariaSort },
      element("button.plain", { id: `sort-${i}`, onclick }, title),
    );
  }

  cell({ value, text }, i, site) {
    const own = value(site);
    if (i === 1) return element("td", { title: own }, element("button.plain", { id: `site-${site}` }, own));
    return element(text ? "td.number" : "td", {}, Number.isNaN(own) ? "" : (text ?? String)(own));
  }

  /** The changes that are made at this stage, in their order. */
  lines() {
    const { plan, stage } = this;
    const places = ["old", "new"].flatMap((when) => plan.axes.map((axis) => `${when}_${axis}`));
    const pair = ({ ends }, site) => (Number.isNaN(ends[2 * site]) ? ["", ""] : [ends[2 * site], ends[2 * site + 1]]);
    const line = (site, i) => [
      ...[i + 1, site, plan.nameOf(site)],
      ...[plan.before, stage].flatMap((each) => pair(each, site)),
      ...[stage.moved[site], stage.curve[i + 1], plan.actionOf(stage, site)],
    ];
    const header = ["rank", "som_unit", "site", ...places, "moved", "mean_distance", "action"];
    return [header, ...Array.from(stage.order, line)];
  }
}
