"""What is known of some languages: their stop words, and the endings that do not change what a word is about.

The stemmers are Snowball's. So are the stop words where it has a list, since its lists hold only function words. The
others are from Stopwords ISO. A language without a list is mapped by its words as they stand.
"""

from collections.abc import Sequence
from functools import cache
from importlib.resources import files

import numpy as np
import polars as pl
import Stemmer
import stopwordsiso

from somatlas.text.suffix_rules import strip_suffixes
from somatlas.text.tokens import count_words

_LEAST_SHARE = 0.04  # of all words, that a language's function words must make up for it to count as present
_ISO_CODES = {
    "English": "en",
    "Dutch": "nl",
    "French": "fr",
    "German": "de",
    "Italian": "it",
    "Polish": "pl",
    "Portuguese": "pt",
    "Russian": "ru",
    "Spanish": "es",
    "Swedish": "sv",
    "Ukrainian": "uk",
    "Arabic": "ar",
    "Bulgarian": "bg",
    "Czech": "cs",
    "Danish": "da",
    "Finnish": "fi",
    "Greek": "el",
    "Hebrew": "he",
    "Hindi": "hi",
    "Hungarian": "hu",
    "Indonesian": "id",
    "Norwegian": "no",
    "Persian": "fa",
    "Romanian": "ro",
    "Turkish": "tr",
    "Vietnamese": "vi",
    "Armenian": "hy",
    "Basque": "eu",
    "Bengali": "bn",
    "Catalan": "ca",
    "Croatian": "hr",
    "Estonian": "et",
    "Irish": "ga",
    "Latvian": "lv",
    "Lithuanian": "lt",
    "Urdu": "ur",
    "Chinese": "zh",
    "Thai": "th",
}
UNSPACED_LANGUAGES = ("Chinese", "Thai")  # their lists are groups of letters, and always apply
LANGUAGES = tuple(language for language in _ISO_CODES if language not in UNSPACED_LANGUAGES)
# The Ukrainian list is short, and lacks the words that it shares with Russian. These letters speak for it instead.
_UKRAINIAN_LETTERS = "[\u0456\u0457\u0454\u0491]"
STEMMERS = ("snowball", "rules")
# Korean joins its function words to the word before. No other language has its script, so that need not be told first.
_PARTICLES = "에서는|으로는|에서|으로|에게|에는|까지|부터|보다|하는|하고|하여|[은는이가을를의에와과로할한된]"
_PARTICLE_STEP = rf"^(\p{{sc=Hangul}}{{2,}}?|.*[A-Za-z0-9])(?:{_PARTICLES})$", "$1"


@cache
def function_words(stemmer: str = "snowball") -> dict[str, list[str]]:
    """Return each language's words that say nothing about a text's topic, split as the words of a text are.

    The first release's `stemmer`, "rules", has lists of its own.
    """
    if stemmer == "rules":
        return {language: words.split() for language, words in _read_sections("former_stop_words.txt").items()}
    snowball = _read_sections("snowball_stop_words.txt")
    lists = [snowball.get(language) or " ".join(_list_single_words(language)) for language in _ISO_CODES]
    words, _, (holds,) = count_words([pl.Series(lists)])
    return {name: words.gather(np.sort(holds[[i]].indices)).to_list() for i, name in enumerate(_ISO_CODES)}


def _read_sections(file: str) -> dict[str, str]:
    """Return what follows each [heading] of a file in this package."""
    text = files(__package__).joinpath(file).read_text(encoding="utf-8")
    return {heading: body for heading, _, body in (section.partition("]") for section in text.split("\n[")[1:])}


def list_vague_words(languages: Sequence[str]) -> list[str]:
    """Return the words of the wider lists, such as "said" and "really". They may tell topics apart, but name few."""
    return [word for language in languages for word in _list_single_words(language)]


def _list_single_words(language: str) -> list[str]:
    """The words of a phrase in a list need not be stop words by themselves."""
    return [word for word in stopwordsiso.stopwords(_ISO_CODES[language]) if " " not in word]


def detect_languages(words: pl.Series, uses: np.ndarray, stemmer: str = "snowball") -> list[str]:
    """Return the known languages that these words, with so many `uses` each, are written in. The main one is first.

    A word speaks only for the first language that claims it. A further language needs more than a few words, so that
    "die", "man" and "war" in English texts do not add German.
    """
    stop_words = {name: own for name, own in function_words(stemmer).items() if name not in UNSPACED_LANGUAGES}
    is_ukrainian = words.str.contains(_UKRAINIAN_LETTERS) & (stemmer != "rules")
    known = words.is_in([word for own in stop_words.values() for word in own]) | is_ukrainian
    words, unclaimed = words.filter(known), uses[known.to_numpy()].astype(np.float64)
    lists = {language: words.is_in(stop_words[language]).to_numpy() for language in LANGUAGES if language in stop_words}
    lists["Ukrainian"] = lists["Ukrainian"] | is_ukrainian.filter(known).to_numpy()
    detected: list[str] = []
    while True:
        n_ignored, least_share = (3, _LEAST_SHARE / 2) if detected else (0, _LEAST_SHARE)
        evidence = {name: np.sort(unclaimed[listed])[::-1][n_ignored:].sum() for name, listed in lists.items()}
        best = max(evidence, key=evidence.__getitem__)
        if evidence[best] <= least_share * uses.sum():
            return detected
        detected.append(best)
        unclaimed[lists[best]] = 0


def stem_words(words: pl.Series, languages: Sequence[str], stemmer: str = "snowball") -> pl.Series:
    """Return a key for each word in lower case, which its plural and other forms in the main language share."""
    language = languages[0] if languages else ""
    if stemmer == "rules":
        words = strip_suffixes(words, language)
    elif language.lower() in Stemmer.algorithms():
        stems = pl.Series(words.name, Stemmer.Stemmer(language.lower(), 0).stemWords(words.to_list()), pl.String)
        words = stems.zip_with(stems.str.len_chars() > 1, words)
    return strip_particles(words)


def strip_particles(words: pl.Series) -> pl.Series:
    """Return Korean words without the particles at their ends, and other words as they are."""
    return words.str.replace(*_PARTICLE_STEP)
