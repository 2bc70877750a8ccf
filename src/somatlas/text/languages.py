# ruff: noqa: RUF001
"""What is known of some languages: their function words, and the endings that do not change what a word is about.

The lists are model-made. A language without one is mapped by its words as they stand.
"""

from collections.abc import Sequence
from functools import cache
from importlib.resources import files

import numpy as np
import polars as pl

_LEAST_SHARE = 0.04  # of all words, that a language's function words must make up for it to count as present


def _without(endings: str, least: int = 4) -> tuple[str, str]:
    return rf"^(\p{{L}}{{{least},}}?)(?:{endings.replace(' ', '|')})$", "$1"


_SHORT_SYLLABLE = "[^aeiou]*[aeiouy][^aeiouwxy]"
# Each step is a pattern and its replacement. A full stop marks an English word that later steps must leave alone.
_STEPS = {
    "English": [
        ("^(news|series|species|goods|united|always|during|(?:any|every|no|some)thing)$", "$1."),
        ("^(..+)ie[sd]$", "${1}y"),
        ("^(..+[^sui])s$", "$1"),
        (f"^({_SHORT_SYLLABLE})(?:ed|ing)$", "${1}e"),  # rated is rate, and not rat
        ("^(.*[aeiouy].*)(?:(b)b|(d)d|(g)g|(m)m|(n)n|(p)p|(r)r|(t)t)(?:ed|ing)$", "$1$2$3$4$5$6$7$8$9"),
        ("^(.*[aeiouy].*[^e])ed$|^(.*[aeiouy].*.)ing$|^(.+ee)ing$", "$1$2$3"),
        (f"^({_SHORT_SYLLABLE}e)$", "$1."),
        ("^(...+)e$", "$1"),
        (r"\.$", ""),
    ],
    "Dutch": [_without("heden en e s")],
    "French": [("^(...+)aux$", "${1}al"), _without("ées ée és é es e s x er")],
    "German": [_without("ern em en er es e n"), _without("s")],
    "Italian": [_without("a e i o")],
    "Polish": [_without("ami ach ego ych ów om em ej ie ia [aeiouyąę]")],
    "Portuguese": [("^(...+)ões$", "${1}ão"), _without("as es os a e o s")],
    "Russian": [
        _without("[ая]ми [ое]го [ое]му [ыи]ми ией [аяыи]х [аяое]м [ое]в [оеиы]й [аяи]я [оеыи]е [уи]ю ии [аеиоуыьюя]", 3)
    ],
    "Spanish": [("^(...+)iones$", "${1}ión"), _without("as es os a e o s")],
    "Swedish": [_without("[aeo]rna [aeo]r en et na a e")],
    "Ukrainian": [_without("[ая]ми ого ому ими [аяиі]х [аяоеи]м [іи]й ів ою [аеиіоуьюяї]", 3)],
}
LANGUAGES = (
    *_STEPS,
    *("Arabic", "Bulgarian", "Czech", "Danish", "Finnish", "Greek", "Hebrew", "Hindi", "Hungarian", "Indonesian"),
    *("Norwegian", "Persian", "Romanian", "Turkish", "Vietnamese"),
)
UNSPACED_LANGUAGES = ("Chinese", "Thai")  # their lists are groups of letters, and always apply
# Korean joins its function words to the word before. No other language has its script, so that need not be told first.
_PARTICLES = "에서는|으로는|에서|으로|에게|에는|까지|부터|보다|하는|하고|하여|[은는이가을를의에와과로할한된]"
_PARTICLE_STEP = rf"^(\p{{sc=Hangul}}{{2,}}?|.*[A-Za-z0-9])(?:{_PARTICLES})$", "$1"


@cache
def function_words() -> dict[str, list[str]]:
    """Return each language's words that say nothing about a text's topic."""
    text = files(__package__).joinpath("function_words.txt").read_text(encoding="utf-8")
    sections = (section.partition("]") for section in text.split("[")[1:])
    return {language: words.split() for language, _, words in sections}


def detect_languages(words: pl.Series, uses: np.ndarray) -> list[str]:
    """Return the known languages that these words, with so many `uses` each, are written in. The main one is first.

    A word speaks only for the first language that claims it. A further language needs more than a few words, so that
    "die", "man" and "war" in English texts do not add German.
    """
    known = words.is_in([word for language in LANGUAGES for word in function_words()[language]])
    words = words.filter(known)
    unclaimed = uses[known.to_numpy()].astype(np.float64)
    lists = {language: words.is_in(function_words()[language]).to_numpy() for language in LANGUAGES}
    detected: list[str] = []
    while True:
        n_ignored, least_share = (3, _LEAST_SHARE / 2) if detected else (0, _LEAST_SHARE)
        evidence = {name: np.sort(unclaimed[listed])[::-1][n_ignored:].sum() for name, listed in lists.items()}
        best = max(evidence, key=evidence.__getitem__)
        if evidence[best] <= least_share * uses.sum():
            return detected
        detected.append(best)
        unclaimed[lists[best]] = 0


def stem_words(words: pl.Series, languages: Sequence[str]) -> pl.Series:
    """Return a key for each word in lower case, which its plural and other forms in the main language share."""
    return words.to_frame().select_seq(_stemming(languages[0] if languages else "")).to_series()


@cache
def _stemming(language: str) -> pl.Expr:
    stems = pl.first()
    for pattern, replacement in (*_STEPS.get(language, ()), _PARTICLE_STEP):
        stems = stems.str.replace(pattern, replacement)
    return stems


def strip_particles(words: pl.Series) -> pl.Series:
    """Return Korean words without the particles at their ends, and other words as they are."""
    return words.str.replace(*_PARTICLE_STEP)
