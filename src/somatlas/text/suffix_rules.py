# ruff: noqa: RUF001
"""The stemmer of the first release's model files. Their terms are its stems, so it must not change."""

from functools import cache

import polars as pl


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


def strip_suffixes(words: pl.Series, language: str) -> pl.Series:
    """Return words in lower case without the endings of their inflections."""
    return words.to_frame().select_seq(_chain_steps(language)).to_series()


@cache
def _chain_steps(language: str) -> pl.Expr:
    stems = pl.first()
    for pattern, replacement in _STEPS.get(language, ()):
        stems = stems.str.replace(pattern, replacement)
    return stems
