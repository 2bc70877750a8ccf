"""The English word lists that style attributes count by default."""

import re
from functools import cache
from importlib.resources import files

LISTS = ("positive", "negative", "self_words", "other_words", "emotion", "reason")
_PRONOUNS = {
    "self_words": "i me my mine myself im ive",
    "other_words": "you your yours yourself yourselves youre y'all he him his himself she her hers herself "
    "they them their theirs themselves theyre",
}


@cache
def default_words(name: str) -> frozenset[str]:
    """One of the `LISTS`. In its file, a heading in brackets tells how the words after it are inflected."""
    if name in _PRONOUNS:
        return frozenset(_PRONOUNS[name].split())
    text = files(__package__).joinpath("lexicons", f"{name}.txt").read_text(encoding="utf-8")
    parts = re.split(r"\[(\w+)\]", re.sub(r"#.*", "", text))[1:]
    words = set()
    for kind, lemmas in zip(parts[::2], map(str.split, parts[1::2]), strict=True):
        words.update(lemmas)
        if kind != "words":
            words.update(map(_add_s, lemmas))
        if kind == "verbs":
            words.update(form for lemma in lemmas for form in _list_participles(lemma))
    return frozenset(words)


def _add_s(word: str) -> str:
    return re.sub(r"(?<=[^aeiou])y$", "ie", re.sub(r"(s|x|z|ch|sh)$", r"\1e", word)) + "s"


def _list_participles(verb: str) -> list[str]:
    stems = [verb.removesuffix("e")]
    if re.search(r"[^aeiou][aeiou][bdglmnprt]$", verb):
        # Whether a longer verb doubles its last letter depends on its stress, and on the writer's country.
        has_one_syllable = len(re.findall("[aeiou]+", verb)) == 1
        stems = [verb + verb[-1]] if has_one_syllable else [verb + verb[-1], *stems]
    pasts = [re.sub(r"(?<=[^aeiou])y$", "i", stem) + "ed" for stem in stems]
    return [*pasts, *((verb if verb.endswith("ee") else stem) + "ing" for stem in stems)]
