"""What sets clusters apart from the whole table, in plain words: a short name, and a few independent facts.

The figures beside the words are true means, and shares of all rows, those with a missing value included.
"""

import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from somatlas.atlas.describe.contrasts import Contrasts, Share
from somatlas.atlas.describe.histograms import UnitHistogram
from somatlas.atlas.encode.columns import Category, Column, Quantity, SetOption, YesNo

TOO_FEW = "too few rows to describe"
_MAX_TRAITS, _MAX_TAGS, _MAX_CANDIDATES = 4, 3, 24
_MAX_TITLE_LENGTH, _MAX_LEVEL_LENGTH, _NAME_LENGTH = 60, 40, 50
# Effect sizes. A slight one is mentioned only if none is notable, and below it a cluster is near the average.
_SLIGHT, _NOTABLE, _STRONG = 0.2, 0.4, 1.5
_LACKING, _LOW = 0.55, 0.85  # factors on the rank of a fact about what a cluster lacks, or has little of
# For each kind of column, the words for less and more. Any other kind is low or high.
_ADJECTIVES = {"date": ("early", "late"), "time": ("early", "late"), "duration": ("short", "long")}
_COMPARATIVES = {"date": ("earlier", "later"), "time": ("earlier", "later"), "duration": ("shorter", "longer")}
_YES, _NO = re.compile(r"yes|y|true|1", re.IGNORECASE), re.compile(r"no|n|none|false|0", re.IGNORECASE)
_UNIT = re.compile(r"(?<=\w{3})_(mm|cm|km|g|kg|mg|ml|ms|usd|eur|gbp|pct)$")  # which a name does without
_DENIAL = re.compile(r"(no|not|never|without)\b", re.IGNORECASE)


class Trait(NamedTuple):
    """One way in which a cluster differs from the whole.

    `words` state it, `shares` say how often it holds, `figures` are the evidence, and `tag` is its part of a name.
    """

    words: str
    figures: str
    shares: str = ""
    tag: str = ""


class Descriptions(NamedTuple):
    """For each cluster: its traits' words, those in one line with their shares, its short name, and figures."""

    traits: list[list[str]]
    descriptions: list[str]
    captions: list[str]
    evidence: list[str]


def find_traits(members: csr_array, histograms: Sequence[UnitHistogram], counts: Sequence[int]) -> list[list[Trait]]:
    """Return the strongest independent traits of each row of `members`, an (n_clusters, n_units) indicator matrix.

    The rows are the clusters of one clustering after another, with these `counts`. Two of one clustering that would
    read alike also get the trait in which they differ most.
    """
    contrasts = Contrasts(members, histograms)
    traits = [[_describe(contrasts, k, i) for i in _choose_columns(contrasts, k)] for k in range(members.shape[0])]
    alike = defaultdict(list)
    for k, clustering in enumerate(np.repeat(np.arange(len(counts)), counts)):
        alike[clustering, frozenset(trait.tag for trait in traits[k])].append(k)
    for group in alike.values():
        for k in group if len(group) > 1 else []:
            if (trait := _describe_difference(contrasts, k, [other for other in group if other != k])) is not None:
                figures = [known.figures for known in traits[k]]
                place = figures.index(trait.figures) if trait.figures in figures else len(figures)
                traits[k][place : place + 1] = [trait]
    return traits


def put_in_words(traits: Sequence[Sequence[Trait]], sizes: np.ndarray, min_rows: int = 1) -> Descriptions:
    """Word the traits of the clusters of one partition. Nothing is said of one with fewer than `min_rows`."""
    traits = [cluster if size >= min_rows else [] for cluster, size in zip(traits, sizes, strict=True)]
    traits = [
        cluster or [Trait(_describe_without_traits(size, sizes.sum(), min_rows), "")]
        for cluster, size in zip(traits, sizes, strict=True)
    ]
    return Descriptions(
        [[trait.words for trait in cluster] for cluster in traits],
        [", ".join(f"{trait.words} {trait.shares}".rstrip() for trait in cluster) for cluster in traits],
        _name_clusters([[trait.tag or trait.words for trait in cluster] for cluster in traits]),
        ["; ".join(trait.figures for trait in cluster) for cluster in traits],
    )


def name_answers(column: YesNo) -> tuple[str, str]:
    """Return the words for no and yes. A tick box has no word for no."""
    no, yes = column.levels
    return ("no", "yes") if column.is_tick_box else (no, yes)


def name_column(column: Column) -> str:
    """Return what a reader calls a column: the start of its title if it has one, and otherwise its name."""
    title = textwrap.shorten(column.title, _MAX_TITLE_LENGTH, placeholder="…")
    if not title.strip("…"):
        return column.name
    if title.endswith("…"):  # a survey's questions often start alike
        return f"{column.name} ({title})"
    return f"{title}={column.option}" if isinstance(column, SetOption) else title


def spell_share(share: float, digits: int = 0) -> str:
    """Write a percentage. Only none is 0%, and only all is 100%."""
    step = 10.0**-digits
    if 1e-9 < share < step / 200:
        return f"<{step:g}%"
    return f">{100 - step:g}%" if 1 - step / 200 <= share < 1 - 1e-9 else f"{abs(share):.{digits}%}"


def _choose_columns(contrasts: Contrasts, k: int) -> list[int]:
    """Return the columns that say most about cluster `k`, without one that repeats an earlier one."""
    strengths = contrasts.strengths[k].round(6)
    is_notable = strengths.max(initial=0) >= _NOTABLE
    strongest = np.argsort(-strengths, kind="stable")[:_MAX_CANDIDATES].tolist()
    candidates = [i for i in strongest if strengths[i] >= (_NOTABLE if is_notable else _SLIGHT)]
    # Of columns that say the same, the one that weighs more in the map comes first.
    factors = {i: _find_preference(contrasts, k, i) * contrasts.histograms[i].column.weight ** 0.03 for i in candidates}
    candidates.sort(key=lambda i: -strengths[i] * factors[i])
    chosen: list[int] = []
    for i in candidates:
        if len(chosen) < (_MAX_TRAITS if is_notable else 2) and not any(contrasts.repeats(k, i, j) for j in chosen):
            chosen.append(i)
    return chosen


def _find_preference(contrasts: Contrasts, k: int, i: int) -> float:
    """Return a factor that puts what a cluster has before what it lacks."""
    if contrasts.is_about_missing[k, i]:
        return _LOW
    if not (answers := _list_answers(contrasts, k, i)):
        return _LOW if contrasts.effects[k, i] < 0 else 1.0
    return _LACKING if _NO.fullmatch(answers[0]) else 0.99 * _LACKING if _DENIAL.match(answers[0]) else 1.0


def _list_answers(contrasts: Contrasts, k: int, i: int) -> list[str]:
    """Return the categories or the answer that stand out in cluster `k`, or none for a number."""
    column = contrasts.histograms[i].column
    if isinstance(column, Category):
        return [column.levels[level] for level in contrasts.get_levels(k, i)]
    if isinstance(column, YesNo) and not np.isnan(contrasts.means[[k, -1], i].sum()):
        return [name_answers(column)[int(contrasts.effects[k, i] > 0)]]
    return []


def _describe(contrasts: Contrasts, k: int, i: int) -> Trait:
    """Say how cluster `k` differs from the whole in column `i`."""
    histogram = contrasts.histograms[i]
    column, name = histogram.column, name_column(histogram.column)
    if contrasts.is_about_missing[k, i]:
        shares = _compare_shares(contrasts.get_share(k, i))
        figures = f"{column.name} is missing in {shares}"
        return Trait(f"{name} missing", figures, f"({shares})", f"{_spell_out(column)} missing")
    if answers := _list_answers(contrasts, k, i):
        return _describe_answers(column, answers, contrasts.get_share(k, i))
    assert isinstance(column, Quantity)
    trait = _describe_mean(column, contrasts.effects.item(k, i), *contrasts.means[[k, -1], i].tolist())
    if histogram.thresholds is None or (bands := contrasts.get_range(k, i)) is None:
        return trait
    words, shares = histogram.thresholds.spell_range(*bands), _compare_shares(contrasts.get_share(k, i))
    is_middle = bands[0] > 0 and bands[1] <= len(histogram.thresholds.values) and abs(contrasts.effects[k, i]) < 0.5
    tag = f"mid-range {_spell_out(column)}" if is_middle else trait.tag
    return Trait(f"{name} {words}", trait.figures, f"({shares})", tag)


def _describe_difference(contrasts: Contrasts, k: int, others: list[int]) -> Trait | None:
    """Say in which column cluster `k` lies farthest from `others`, if that is far."""
    leads = contrasts.effects[k] - contrasts.effects[others].mean(axis=0)
    sizes = np.abs(leads) * (contrasts.strengths[k] != 0)
    for i, histogram in enumerate(contrasts.histograms):
        if contrasts.is_about_missing[k, i]:
            sizes[i] = contrasts.strengths[k, i] * (not contrasts.is_about_missing[others, i].all())
        elif isinstance(histogram.column, Category | YesNo):
            own = _list_answers(contrasts, k, i)
            sizes[i] = contrasts.strengths[k, i] * all(_list_answers(contrasts, other, i) != own for other in others)
    i = int(sizes.round(6).argmax()) if len(sizes) else 0
    if not (len(sizes) and sizes[i] >= _NOTABLE):
        return None
    trait, column = _describe(contrasts, k, i), contrasts.histograms[i].column
    if contrasts.is_about_missing[k, i] or isinstance(column, Category | YesNo):
        return trait
    comparative = _COMPARATIVES.get(column.kind, ("lower", "higher"))[int(leads[i] > 0)]
    tag = f"{comparative} {_spell_out(column)}"
    if contrasts.strengths[k, i] >= _NOTABLE:
        return trait._replace(tag=tag)
    return Trait(f"{comparative} {name_column(column)} than in similar clusters", trait.figures, "", tag)


def _describe_answers(column: Column, answers: list[str], share: Share) -> Trait:
    shares, topic = _compare_shares(share), _spell_out(column)
    figures = f"{column.name} is {' or '.join(answers)} in {shares}"
    level = " or ".join(
        textwrap.shorten(text, _MAX_LEVEL_LENGTH, placeholder="…").strip("…") or text for text in answers
    )
    if isinstance(column, YesNo) and column.levels == ("0", "1"):
        level = ("no", "yes")[int(level)]
    is_word = not level.isdigit()
    if is_word and _YES.fullmatch(level):
        tag = re.sub(r"^(is|has) ", "", topic)
    elif is_word and _NO.fullmatch(level):
        tag = f"not {topic[3:]}" if topic.startswith("is ") else f"no {topic.removeprefix('has ')}"
    else:
        spelled = level.replace("_", " ")
        tag = spelled if topic.casefold() in spelled.casefold() else f"{topic}: {spelled}"
    tag = tag if share.own >= 0.5 else f"often {tag}" if share.own >= 0.125 else f"at times {tag}"
    return Trait(f"{name_column(column)} is {level}", figures, f"({shares})", tag)


def _describe_mean(column: Quantity, effect: float, mean: float, overall: float) -> Trait:
    adjective = _ADJECTIVES.get(column.kind, ("low", "high"))[effect > 0]
    words = f"{'very ' if abs(effect) >= _STRONG else ''}{adjective} {name_column(column)}"
    tag = f"{adjective} {_spell_out(column)}"
    if not np.isfinite(mean):
        return Trait(words, f"the mean of {column.name} is not shown", "", tag)
    means = column.spell(mean)
    if np.isfinite(overall):
        means = f"{column.spell(mean, overall)} against {column.spell(overall, mean)}"
    figures = f"{column.name} {means}"
    if np.isfinite(overall) and abs(effect) >= _NOTABLE and (mean > overall) != (effect > 0):
        return Trait(
            words, f"{figures} (outliers pull these means, and most of the cluster's values are {adjective})", "", tag
        )
    return Trait(words, figures, f"(mean {means})", tag)


def _describe_without_traits(size: float, total: float, min_rows: int) -> str:
    if size < min_rows:
        return TOO_FEW if size else "no rows"
    return "all rows" if size == total else "near the average"


def _name_clusters(tags: Sequence[Sequence[str]]) -> list[str]:
    """Name each cluster by its first tag, by those that tell it from others with that tag, and last by a number."""
    holders = defaultdict(set)
    for k, own in enumerate(tags):
        for tag in own:
            holders[tag].add(k)
    names = []
    for first, *rest in tags:
        chosen, alike = [first], holders[first]
        for tag in rest:
            if len(chosen) < _MAX_TAGS and not alike <= holders[tag]:
                chosen.append(tag)
                alike = alike & holders[tag]
        if len(chosen) == 1 and rest and len(first + rest[0]) <= _NAME_LENGTH and not _DENIAL.match(rest[0]):
            chosen.append(rest[0])
        names.append(", ".join(chosen))
    names = [name[0].upper() + name[1:] if name.partition(" ")[0].islower() else name for name in names]
    uses = Counter(names)
    return [name if uses[name] == 1 else f"{name} ({names[:k].count(name) + 1})" for k, name in enumerate(names)]


def _compare_shares(share: Share) -> str:
    return f"{spell_share(share.own)} against {spell_share(share.whole)}"


def _spell_out(column: Column) -> str:
    """Return a column as part of a cluster's name, with spaces between its words."""
    name = name_column(column)
    return _UNIT.sub("", column.name if name.endswith("…)") else name).replace("_", " ").strip() or column.name
