"""What sets clusters apart from the whole table, in plain words: a short name, and a few independent facts.

The figures beside the words are true means, and shares of all rows, those with a missing value included.
"""

import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from somatlas.atlas.describe.contrasts import Contrasts, Share, compute_cohens_h
from somatlas.atlas.describe.histograms import UnitHistogram
from somatlas.atlas.encode.columns import Category, Column, Quantity, SetOption, YesNo

TOO_FEW = "too few rows to describe"
_MAX_TRAITS, _MAX_TAGS, _MAX_CANDIDATES = 4, 3, 24
_MAX_TITLE_LENGTH, _MAX_LEVEL_LENGTH, _NAME_LENGTH = 60, 40, 50
_DEFINING = 0.95  # the precision and recall from which an answer alone names a cluster
_ALIKE = 0.7  # a trait is true of another cluster that has this much of the cluster's own share
_MIN_RIVAL = 0.08  # of a cluster's size: it need not be told from a smaller one
# Effect sizes. A slight one is mentioned only if none is notable, and below it a cluster is near the average.
_SLIGHT, _NOTABLE, _STRONG = 0.2, 0.4, 1.5
_LACKING, _LOW = 0.55, 0.85  # factors on the rank of a fact about what a cluster lacks, or has little of
# For each kind of column, the words for less and more. Any other kind is low or high.
_ADJECTIVES = {"date": ("early", "late"), "time": ("early", "late"), "duration": ("short", "long")}
_COMPARATIVES = {"date": ("earlier", "later"), "time": ("earlier", "later"), "duration": ("shorter", "longer")}
# And those for a number whose name says what it measures. A name's first group is what the words go before.
_MEASURES = [
    (re.compile(pattern, re.IGNORECASE), adjectives)
    for pattern, adjectives in {
        r"(?:number|num|n|count) (?:of )?(.+s)": ("few", "many"),
        r"(?:total )?((?:.+ )?(?:calls|visits|orders|purchases|messages|children|transactions))": ("few", "many"),
        r"((?:.+ )?(?:length|duration|distance|tenure|delay|seniority))": ("short", "long"),
        r"((?:.+ )?(?:arr|arrival|dep|departure|start|end) time)": ("early", "late"),
        r"((?:.+ )?(?:air|travel|wait|waiting|response|lead) time)": ("short", "long"),
        r"age()": ("younger", "older"),
        r"((?:.+ )?size)": ("small", "large"),
    }.items()
]
_CALENDAR = re.compile(r"year|month|week|day|hour", re.IGNORECASE)  # numbers that are not high or low
_YES, _NO = re.compile(r"yes|y|true|1", re.IGNORECASE), re.compile(r"no|n|none|false|0", re.IGNORECASE)
_UNIT = re.compile(r"(?<=\w{3})_(mm|cm|km|g|kg|mg|ml|ms|usd|eur|gbp|pct)$")  # which a name does without
_TELLING_LEVEL = re.compile(r"(?!(?i:other|unknown|medium|normal|very|high|low)\b)\w[a-z].{4}")  # without its column
_DENIAL = re.compile(r"(no|not|never|without)\b", re.IGNORECASE)


class Trait(NamedTuple):
    """One way in which a cluster differs from the whole.

    `words` state it, `shares` say how often it holds, `figures` are the evidence, and `tag` is its part of a name.
    A long name has the `brief` tag, if there is one. A trait that `is_needed` tells the cluster from others, and one
    that `is_defining` holds in its rows and in hardly any others.
    """

    words: str
    figures: str
    shares: str = ""
    tag: str = ""
    brief: str = ""
    is_needed: bool = False
    is_defining: bool = False


class Descriptions(NamedTuple):
    """For each cluster: its traits' words, those in one line with their shares, its short name, and figures."""

    traits: list[list[str]]
    descriptions: list[str]
    captions: list[str]
    evidence: list[str]


def find_traits(members: csr_array, histograms: Sequence[UnitHistogram], counts: Sequence[int]) -> list[list[Trait]]:
    """Return the strongest independent traits of each row of `members`, an (n_clusters, n_units) indicator matrix.

    The rows are the clusters of one clustering after another, with these `counts`. If a cluster's traits are true of
    another of its clustering too, it also gets the trait in which the two differ most.
    """
    contrasts, stops = Contrasts(members, histograms), np.cumsum(counts).tolist()
    clusterings = [np.arange(stop - count, stop) for stop, count in zip(stops, counts, strict=True)]
    sizes = contrasts.sizes.max(axis=1, initial=0)
    return [
        _choose_traits(contrasts, k, own[(own != k) & (sizes[own] > _MIN_RIVAL * sizes[k])])
        for own in clusterings
        for k in own.tolist()
    ]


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
        _name_clusters(traits),
        ["; ".join(trait.figures for trait in cluster) for cluster in traits],
    )


def name_answers(column: YesNo) -> tuple[str, str]:
    """Return the words for no and yes. A tick box has no word for no."""
    no, yes = column.levels
    return ("no", "yes") if column.is_tick_box else (no, yes)


def name_column(column: Column) -> str:
    """Return what a reader calls a column: the start of its title if it has one, and otherwise its name."""
    title = _shorten(column.title, _MAX_TITLE_LENGTH)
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
    rounded = contrasts.strengths[k].round(6)
    is_notable = rounded.max(initial=0) >= _NOTABLE
    strongest = np.argsort(-rounded, kind="stable")[:_MAX_CANDIDATES].tolist()
    strengths = {i: rounded.item(i) for i in strongest if rounded[i] >= (_NOTABLE if is_notable else _SLIGHT)}
    chosen: list[int] = []
    for i in sorted(
        strengths, key=lambda i: -strengths[i] * _find_preference(contrasts, k, i) * contrasts.priorities[i]
    ):
        if len(chosen) == (_MAX_TRAITS if is_notable else 2):
            break
        if not any(contrasts.repeats(k, i, j) for j in chosen):
            # Of two columns that are nearly one, all clusters name the same.
            near = [j for j in strengths if j != i and abs(strengths[j] / strengths[i] - 1) < 0.05]
            twins = [j for j in near if not contrasts.has_answers[j] and contrasts.is_twin(k, i, j)]
            chosen.append(min([i, *twins], key=lambda j: (-contrasts.priorities[j], j)))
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
        return [column.levels[level] for level in sorted(contrasts.get_levels(k, i))]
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
        share = contrasts.get_share(k, i)
        is_defining = share.own >= _DEFINING and share.own * contrasts.sizes[k, i] >= _DEFINING * share.whole
        return _describe_answers(column, answers, share)._replace(is_defining=bool(is_defining))
    assert isinstance(column, Quantity)
    trait = _describe_mean(column, contrasts.effects.item(k, i), *contrasts.means[[k, -1], i].tolist())
    if histogram.thresholds is None or (bands := contrasts.get_range(k, i)) is None:
        return trait
    words, shares = histogram.thresholds.spell_range(*bands), _compare_shares(contrasts.get_share(k, i))
    tag = trait.tag
    is_moment = column.kind in ("date", "time") or _CALENDAR.fullmatch(column.name)
    if is_moment or (bands[0] > 0 and bands[1] <= len(histogram.thresholds.values)):
        tag = f"{_spell_out(column)} {histogram.thresholds.spell_span(*bands)}"
    elif bands == (0, 1) and histogram.thresholds.floor == 0 and contrasts.get_share(k, i).own >= 0.9:
        tag = re.sub(r"^few ", "no ", tag)
    return Trait(f"{name} {words}", trait.figures, f"({shares})", tag)


def _choose_traits(contrasts: Contrasts, k: int, others: np.ndarray) -> list[Trait]:
    """Return the traits of cluster `k`. The fewest that tell it from the `others` are marked as needed in its name."""
    traits = {i: _describe(contrasts, k, i) for i in _choose_columns(contrasts, k)}

    def keep_alike(i: int, clusters: np.ndarray) -> np.ndarray:
        shares = contrasts.measure_fact(k, i, np.concatenate((clusters, [k])))
        return clusters[shares[:-1] >= _ALIKE * shares[-1]]

    needed = list(traits)[:1]
    rivals = keep_alike(needed[0], others) if needed else others
    for _ in range(_MAX_TAGS - len(needed)):
        if not len(rivals):
            break
        left = {i: keep_alike(i, rivals) for i in traits}
        i = min(left, key=lambda i: len(left[i]), default=-1)
        if i >= 0 and len(left[i]) < len(rivals):
            rivals = left[i]
        elif found := _describe_difference(contrasts, k, int(rivals[0]), list(traits)):
            i, traits[found[0]] = found
            rivals = keep_alike(i, rivals[1:])
        else:
            break
        needed.append(i)
    return [trait._replace(is_needed=i in needed) for i, trait in traits.items()]


def _describe_difference(contrasts: Contrasts, k: int, other: int, chosen: list[int]) -> tuple[int, Trait] | None:
    """Return the column in which cluster `k` lies farthest from an `other`, if that is far, and what to say of it.

    One of the `chosen` columns stands for any that repeats it.
    """
    leads = contrasts.effects[k] - contrasts.effects[other]
    sizes = np.abs(leads) * (contrasts.strengths[k] != 0)
    is_share = contrasts.has_answers | contrasts.is_about_missing[k]
    sizes[is_share] = 0
    for i in np.flatnonzero(is_share & (contrasts.strengths[k] >= _SLIGHT)).tolist():
        own, theirs = contrasts.measure_fact(k, i, np.array([k, other]))
        if own >= 0.5 and theirs < _ALIKE * own:
            sizes[i] = compute_cohens_h(own, theirs)
    if not sizes.max(initial=0) >= _NOTABLE:
        return None
    i = int((sizes * contrasts.priorities).round(6).argmax())
    i = next((j for j in chosen if sizes[j] >= _NOTABLE and contrasts.repeats(k, i, j)), i)
    if is_share[i]:
        return i, _describe(contrasts, k, i)
    is_cut, trait, histogram = contrasts.cut_against(k, i, other), _describe(contrasts, k, i), contrasts.histograms[i]
    column = histogram.column
    if is_cut and histogram.thresholds and (bands := contrasts.get_range(k, i)):
        return i, trait._replace(tag=f"{_spell_out(column)} {histogram.thresholds.spell_span(*bands)}")
    comparative = _COMPARATIVES.get(column.kind, ("lower", "higher"))[int(leads[i] > 0)]
    if i not in chosen:
        trait = Trait(f"{comparative} {name_column(column)} than in similar clusters", trait.figures)
    return i, trait._replace(tag=f"{comparative} {_spell_out(column)}")


def _describe_answers(column: Column, answers: list[str], share: Share) -> Trait:
    shares, topic = _compare_shares(share), _spell_out(column)
    figures = f"{column.name} is {' or '.join(answers)} in {shares}"
    levels = [_shorten(text, _MAX_LEVEL_LENGTH).strip("…") or text for text in answers]
    level = " or ".join(levels)
    brief, often = "", "" if share.own >= 0.5 else "often " if share.own >= 0.125 else "at times "
    if isinstance(column, YesNo) and column.levels == ("0", "1"):
        level = ("no", "yes")[int(level)]
    is_word = not level.isdigit()
    if is_word and _YES.fullmatch(level):
        tag = often + re.sub(r"^(is|has) ", "", topic)
    elif is_word and _NO.fullmatch(level):
        tag = often + (f"not {topic[3:]}" if topic.startswith("is ") else f"no {topic.removeprefix('has ')}")
    else:
        spelled = often + ("/" if max(map(len, levels)) <= 4 else " or ").join(levels).replace("_", " ")
        tag = spelled if re.search(rf"\b{re.escape(topic)}\b", spelled, re.IGNORECASE) else f"{topic}: {spelled}"
        brief = spelled if not often and all(map(_TELLING_LEVEL.match, levels)) else ""
    return Trait(f"{name_column(column)} is {level}", figures, f"({shares})", tag, brief)


def _describe_mean(column: Quantity, effect: float, mean: float, overall: float) -> Trait:
    adjective = _ADJECTIVES.get(column.kind, ("low", "high"))[effect > 0]
    words = f"{'very ' if abs(effect) >= _STRONG else ''}{adjective} {name_column(column)}"
    topic, adjectives = _find_adjectives(column)
    tag = f"{adjectives[effect > 0]} {topic}".rstrip()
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


def _find_adjectives(column: Quantity) -> tuple[str, tuple[str, str]]:
    """Return a column as part of a name, and the words for less and more that go before it."""
    topic = _spell_out(column)
    for pattern, adjectives in _MEASURES if column.kind == "number" else ():
        if match := pattern.fullmatch(topic):
            return match[1], adjectives
    return topic, _ADJECTIVES.get(column.kind, ("low", "high"))


def _describe_without_traits(size: float, total: float, min_rows: int) -> str:
    if size < min_rows:
        return TOO_FEW if size else "no rows"
    return "all rows" if size == total else "near the average"


def _name_clusters(traits: Sequence[Sequence[Trait]]) -> list[str]:
    """Name each cluster by its first tag, by those that tell it from others, and last by a number."""
    tags, holders = [[trait.tag or trait.words for trait in cluster] for cluster in traits], defaultdict(set)
    for k, own in enumerate(tags):
        for tag in own:
            holders[tag].add(k)
    names = []
    for own, cluster in zip(tags, traits, strict=True):
        chosen = [j for j, trait in enumerate(cluster) if trait.is_needed] or [0]
        alike = set.intersection(*(holders[own[j]] for j in chosen))
        for j, tag in enumerate(own):
            if len(chosen) < _MAX_TAGS and not alike <= holders[tag]:
                chosen.append(j)
                alike = alike & holders[tag]
        has_room = len(chosen) == 1 < len(own) and len(own[0] + own[1]) <= _NAME_LENGTH
        if has_room and not cluster[0].is_defining and not _DENIAL.match(own[1]):
            chosen = [0, 1]
        is_long = sum(len(own[j]) + 2 for j in chosen) > _NAME_LENGTH
        names.append(", ".join((is_long and cluster[j].brief) or own[j] for j in chosen))
    names = [name[0].upper() + name[1:] if name.partition(" ")[0].islower() else name for name in names]
    uses = Counter(names)
    return [name if uses[name] == 1 else f"{name} ({names[:k].count(name) + 1})" for k, name in enumerate(names)]


@lru_cache(1024)
def _shorten(text: str, length: int) -> str:
    return textwrap.shorten(text, length, placeholder="…")


def _compare_shares(share: Share) -> str:
    return f"{spell_share(share.own)} against {spell_share(share.whole)}"


def _spell_out(column: Column) -> str:
    """Return a column as part of a cluster's name, with spaces between its words."""
    name = name_column(column)
    if name != column.name and not name.endswith("…)"):
        return name
    words = _UNIT.sub("", column.name).replace("_", " ").strip() or column.name
    if re.fullmatch(r"(?:[A-Z]?[a-z]{2,}+ ?)+", words):  # MonthlyCharges, but not pH or NOx
        return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", words).lower()
    return words
