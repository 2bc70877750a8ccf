"""Answers in words that have an order: yes and no, and the scales of questionnaires.

Each phrase of a family, such as agreement, has a grade. Grades only order the phrases: a column's values are the ranks
1, 2, 3 of the phrases on its scale, as if it had been coded with numbers.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from somatlas.atlas.encode.bands import read_band, sort_bands
from somatlas.atlas.encode.columns import Ordered, YesNo
from somatlas.atlas.encode.levels import answer_key, level_key
from somatlas.atlas.encode.missing import NON_ANSWERS, to_numbers
from somatlas.io.words import MISSING

# In these tables, | parts phrases that mean the same.
_YES = "yes|y|true|t|1|x|✓|✔|☑|checked|selected|ticked|ja|j|oui|sí|si|sì|sim|wahr|vrai|verdadero"
_NO = "no|n|false|f|0|✗|✘|☐|unchecked|not selected|unselected|nein|nee|nej|non|não|nao|falsch|faux|falso"
YES_NO = dict.fromkeys(_YES.split("|"), 1.0) | dict.fromkeys(_NO.split("|"), 0.0)

# Scales between two opposites, each of which takes the adverbs: "strongly disagree", "agree a little".
OPPOSITES = (
    ("disagree", "agree"),
    ("dissatisfied|unsatisfied", "satisfied"),
    ("unlikely", "likely"),
    ("unimportant", "important"),
    ("unhappy", "happy"),
    ("difficult|hard", "easy"),
    ("oppose", "support|favor|favour"),
    ("disapprove", "approve"),
    ("negative", "positive"),
    ("worse", "better"),
    ("inaccurate", "accurate"),
    ("untrue|false", "true"),
    ("uncomfortable", "comfortable"),
    ("unhelpful", "helpful"),
    ("useless", "useful"),
    ("uninterested", "interested"),
    ("unconcerned", "concerned"),
    ("unconfident", "confident"),
    ("unfamiliar", "familiar"),
    ("ineffective", "effective"),
    ("bad|poor", "good"),
    ("badly|poorly", "well"),
    ("low", "high"),
    ("low quality", "high quality"),
    ("below average", "above average"),
    ("below expectations|short of expectations", "above expectations|exceeds expectations"),
    ("unsafe", "safe"),
    ("irrelevant", "relevant"),
    ("unclear", "clear"),
    ("unfair", "fair"),
    ("unfriendly", "friendly"),
    ("unpleasant", "pleasant"),
    ("unreliable", "reliable"),
    ("unreasonable", "reasonable"),
    ("unacceptable", "acceptable"),
    ("inappropriate", "appropriate"),
    ("inadequate", "adequate"),
    ("unfavorable|unfavourable", "favorable|favourable"),
    ("unprofessional", "professional"),
    ("unresponsive", "responsive"),
    ("unprepared", "prepared"),
    ("unwilling", "willing"),
    ("unaware", "aware"),
    ("unworried", "worried"),
    ("uninteresting", "interesting"),
    ("worthless", "valuable"),
    ("dislike", "like"),
    ("distrust", "trust"),
)
_ADVERBS = (  # from the weakest up
    "a little < slightly|mildly < partly|partially < tend to < somewhat < rather < moderately < fairly|pretty < quite"
    " < mostly <  < very < strongly|highly|much|far < very strongly|very much|a great deal < extremely"
    " < completely|totally|absolutely|definitely|entirely|fully"
)
_DENIALS = {"not at all": -99, "not": -11.5, "not very": -0.5, "not so": -0.5, "not too": -0.5, "not that": -0.5}
_MIDDLES = "neutral|ok|okay|neither|undecided|indifferent|about the same|the same|same|no change"
_MIDDLES_OF = {"above average": "average", "above expectations": "meets expectations", "high": "medium"}

# Scales that are listed in full.
LADDERS = (
    "never|none of the time < almost never|hardly ever|very rarely < rarely|seldom|a little of the time"
    " < occasionally|once in a while"
    " < sometimes|some of the time < about half the time < fairly often|a good bit of the time"
    " < often|frequently|regularly < usually"
    " < very often|very frequently|most of the time < almost always|nearly always"
    " < always|all the time|all of the time",
    "never < once or twice < less than once a year < yearly|once a year|annually"
    " < a few times a year|several times a year|rarely < quarterly|occasionally"
    " < less than once a month|less than monthly|less often < monthly|once a month"
    " < a few times a month|several times a month|2-3 times a month < weekly|once a week"
    " < a few times a week|several times a week|2-3 times a week|some days < 4-6 times a week|most days"
    " < almost daily|almost every day|daily or almost daily < daily|once a day|every day < several times a day",
    "not at all < several days < more than half the days|over half the days < nearly every day",
    "terrible|awful < very poor|very bad < poor|bad < below average|needs improvement < fair"
    " < average|ok|okay|neutral|acceptable|adequate|satisfactory|neither good nor bad|neither good nor poor"
    " < above average < good < very good < great < excellent < outstanding|exceptional",
    "not at all|none|none at all < very little < a little|a little bit|slightly < somewhat|some"
    " < moderately|a moderate amount"
    " < quite a bit|quite a lot < a lot|very|very much < a great deal|extremely|completely",
    "none < very low < low < medium|moderate|average < high < very high",
    "none < minimal < mild < moderate < severe < very severe",
    "very small|extra small < small < medium < large < very large|extra large",
    "★|★☆☆☆☆ < ★★|★★☆☆☆ < ★★★|★★★☆☆ < ★★★★|★★★★☆ < ★★★★★",
    "1/5 < 2/5 < 3/5 < 4/5 < 5/5",
    "0/10 < 1/10 < 2/10 < 3/10 < 4/10 < 5/10 < 6/10 < 7/10 < 8/10 < 9/10 < 10/10",
    "negative|neg < trace < 1+ < 2+ < 3+ < 4+",
    "definitely not < probably not < might or might not|maybe|possibly < probably|probably yes"
    " < definitely|definitely yes",
)

_NUMBER_FIRST = re.compile(r"[(\[]?(-?[0-9]{1,3})[)\]]?(?: ?[-\u2013=.:] ?| )\(?([^\W\d].*?)\)?")
_NUMBER_LAST = re.compile(r"([^\W\d].*?)(?: ?[(\[]| ?[-\u2013=] )(-?[0-9]{1,3})[)\]]?")
_WHOLE = re.compile(r"-?[0-9]{1,3}")
MOST_ANSWERS = 20  # on one scale, with its non-answers
_USUAL_POINTS = 5


class Scale(NamedTuple):
    """Some phrases of one family, by their grades."""

    family: int
    phrases: dict[float, str]


@cache
def _list_families() -> list[dict[str, float]]:
    """Return each family's phrases with their grades. Those of `OPPOSITES` come first, and are 0 in the middle."""
    families = []
    for negative, positive in OPPOSITES:
        grades = dict.fromkeys(_MIDDLES.split("|"), 0.0)
        for adverb, strength in _grade_ladder(_ADVERBS).items():
            for words, sign in ((negative, -1), (positive, 1)):
                for word in words.split("|"):
                    grades[f"{adverb} {word}".strip()] = grades[f"{word} {adverb}".strip()] = sign * strength
        for word in positive.split("|"):
            grades |= {_MIDDLES_OF[word]: 0.0} if word in _MIDDLES_OF else {}
            grades |= {f"{denial} {word}": grade for denial, grade in _DENIALS.items()}
            grades[f"not {word} at all"] = grades["not at all"] = _DENIALS["not at all"]
            for other in negative.split("|"):
                pairs = (word, other), (other, word)
                grades |= {f"neither {a}{link}{b}": 0.0 for a, b in pairs for link in (" nor ", " or ", "/")}
        if positive == "high quality":
            grades["neither high nor low quality"] = 0.0
        if positive == "important":
            grades |= {"of no importance": _DENIALS["not at all"], "of little importance": _DENIALS["not very"]}
        families.append(grades)
    return [*families, *map(_grade_ladder, LADDERS)]


def _grade_ladder(ladder: str) -> dict[str, float]:
    steps = enumerate(ladder.split("<"), 1)
    return {phrase.strip(): float(grade) for grade, step in steps for phrase in step.split("|")}


def split_number(text: str) -> tuple[float | None, str]:
    """Split ``5 - Strongly agree`` or ``Strongly agree (5)`` into the number and the words. Either may be absent."""
    if _WHOLE.fullmatch(text):
        return float(text), ""
    if len(text) < 200 and (match := _NUMBER_FIRST.fullmatch(text)):
        return float(match[1]), match[2]
    if len(text) < 200 and (match := _NUMBER_LAST.fullmatch(text)):
        return float(match[2]), match[1]
    return None, text


@lru_cache(1024)
def is_non_answer(text: str) -> bool:
    """Whether a cell says something like "Don't know", "9 - Refused" or "Not sure / N/A"."""
    key = answer_key(split_number(text)[1])
    parts = [part.strip() for part in key.replace("n/a", "not applicable").split("/")]
    return NON_ANSWERS.issuperset(parts)


def match_yes_no(texts: Sequence[str]) -> tuple[str, str] | None:
    """Return the words for no and yes, if `texts` hold both and nothing else."""
    sides = [YES_NO.get(answer_key(words or text)) for text in texts for words in [split_number(text)[1]]]
    return (texts[sides.index(0)], texts[sides.index(1)]) if set(sides) == {0, 1} else None


def match_numbered(texts: Sequence[str]) -> dict[float, str] | None:
    """Return the `texts` by their numbers, if each has one and they form a scale, unlike "1 - North", "2 - South"."""
    numbers, words = zip(*map(split_number, texts), strict=True)
    by_number = {number: text for number, text in zip(numbers, texts, strict=True) if number is not None}
    if len(by_number) < max(2, len(texts)):
        return None
    labelled = [number for number, label in zip(numbers, words, strict=True) if label]
    has_labelled_ends = 0 < len(labelled) <= min(3, len(texts) - 1) and not {*labelled}.isdisjoint(
        [min(by_number), max(by_number)]
    )
    return by_number if has_labelled_ends or (labelled and match_scale([*filter(None, words)])) else None


def match_scale(texts: Sequence[str]) -> Scale | None:
    """Return the scale of the first family that has all the `texts`."""
    keys = [answer_key(text) for text in texts]
    for family, grades in enumerate(_list_families()):
        if all(key in grades for key in keys):
            return Scale(family, {grades[key]: text for key, text in zip(keys, texts, strict=True)})
    return None


def complete_scale(scale: Scale, others: Iterable[Scale]) -> list[str]:
    """Return a scale's phrases from the lowest up, with those that nobody chose.

    They are known from the scales of the table's `others` columns, and from the opposites of its own phrases.
    """
    phrases = _mirror(scale)
    wider = [_mirror(other) for other in others if other.family == scale.family]
    wider = [other for other in wider if other.keys() > phrases.keys()]
    if len(phrases) >= _USUAL_POINTS:  # 5 points are no part of 7
        wider = [other for other in wider if len(other) == len(phrases) + 1]
    if wider:
        phrases = min(wider, key=lambda other: (abs(len(other) - _USUAL_POINTS - 0.1), sorted(other))) | phrases
    return [phrases[grade] for grade in sorted(phrases)]


def _mirror(scale: Scale) -> dict[float, str]:
    """Add "Strongly disagree" to "Disagree" ... "Strongly agree", but nothing to "Unimportant" ... "Very important"."""
    phrases = scale.phrases
    if scale.family >= len(OPPOSITES) or not {*_DENIALS.values()}.isdisjoint(phrases):
        return phrases
    absent = {-grade for grade in phrases} - phrases.keys()
    if len(absent) > (2 if 0 in phrases else 1) or not (0 in phrases or min(phrases) < 0 < max(phrases)):
        return phrases
    spellings = {grade: phrase for phrase, grade in reversed(_list_families()[scale.family].items())}
    return phrases | {grade: spellings[grade].capitalize() for grade in absent}


def read_answers(column: Ordered, texts: Sequence[str]) -> np.ndarray:
    """Return the value of each of the `texts`, NaN if it is no answer on the column's scale."""
    ranks = {level_key(level): rank for level, rank in zip(column.levels, column.ranks, strict=True)}
    values = [ranks.get(level_key(text)) for text in texts]
    if None in values:
        by_words = {answer_key(split_number(level)[1]): rank for level, rank in ranks.items()}
        read = _read_in_bands if sort_bands(column.levels) else _read_on_scale
        read = _read_yes_no if isinstance(column, YesNo) else read
        values = [
            read(text, by_words, column) if value is None else value for text, value in zip(texts, values, strict=True)
        ]
    return np.array(values, float)


def _read_yes_no(text: str, ranks: Mapping[str, float], column: Ordered) -> float:
    key = answer_key(split_number(text)[1] or text)
    if isinstance(column, YesNo) and column.is_tick_box and key in MISSING:
        return 0.0
    return YES_NO.get(key, np.nan)


def _read_in_bands(text: str, ranks: Mapping[str, float], column: Ordered) -> float:
    """Read a number, or a band in another spelling, that lies within just one of the column's bands."""
    cell, bands = read_band(text), zip(map(read_band, column.levels), column.ranks, strict=True)
    holding = [rank for band, rank in bands if band and cell and band.low <= cell.low <= cell.high <= band.high]
    return holding[0] if len(holding) == 1 else np.nan


def _read_on_scale(text: str, ranks: Mapping[str, float], column: Ordered) -> float:
    """Read a rank that is given as a number, or a phrase of the scale's family that the column has not seen."""
    words = answer_key(split_number(text)[1])
    if words and words in ranks:
        return ranks[words]
    number = next(iter(to_numbers([text])), np.nan)
    if min(column.ranks) <= number <= max(column.ranks) and not to_numbers(column.levels):
        return number
    scale = match_scale([*ranks])
    grade = scale and _list_families()[scale.family].get(words)
    if scale is None or grade is None:
        return np.nan
    grades = sorted(scale.phrases)
    steps = [ranks[scale.phrases[known]] for known in grades]
    beyond = np.sign(steps[-1] - steps[0])
    return float(np.interp(grade, grades, steps, left=steps[0] - beyond, right=steps[-1] + beyond))
