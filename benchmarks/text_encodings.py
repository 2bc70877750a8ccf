"""How often each library reads a small table in its right encoding: `python benchmarks/text_encodings.py`.

The tables are seeded. Their words are Unicode CLDR's names of countries, languages and months, from Babel.
Needs babel, beautifulsoup4, chardet and charset-normalizer.
"""

import random
from collections import Counter
from collections.abc import Callable, Iterator

import chardet
import charset_normalizer
from babel import Locale
from bs4 import UnicodeDammit

from somatlas.io.tables.decoding import ENCODINGS

WESTERN = ["de", "fr", "es", "pt", "it", "sv", "da", "nl", "en"]
CENTRAL = [("pl", "cp1250"), ("cs", "cp1250"), ("hu", "cp1250"), ("tr", "cp1254"), ("lt", "cp1257")]
OTHER_SCRIPTS = [("ru", "cp1251"), ("uk", "cp1251"), ("el", "cp1253"), ("he", "cp1255"), ("ar", "cp1256")]
EAST_ASIAN = [("ja", "cp932"), ("zh", "gbk"), ("ko", "cp949"), ("zh_Hant", "big5")]
LANGUAGES = WESTERN + [language for language, _ in CENTRAL + OTHER_SCRIPTS + EAST_ASIAN]
GROUPS = {
    "UTF-8": [(language, encoding) for language in LANGUAGES for encoding in ("utf-8", "utf-8-sig")],
    "UTF-16": [(language, encoding) for language in LANGUAGES for encoding in ("utf-16", "utf-16-le")],
    "cp1252": [(language, "cp1252") for language in WESTERN],
    "cp1252, one word": [(language, "cp1252") for language in WESTERN],
    "Other Latin": CENTRAL,
    "Other scripts": OTHER_SCRIPTS,
    "East Asian": EAST_ASIAN,
}
TABLES_PER_GROUP = 100
SIGNS = ["", "", " €", " °C", " µm", " m²", " £", " ±1"]


def make_table(language: str, encoding: str, one_word: bool, rng: random.Random) -> str:
    """Return 5 to 200 rows, of which 5% to all have a word of the language. It may always be the same word."""
    local, english = Locale.parse(language), Locale.parse("en")
    names = [*local.territories.values(), *local.languages.values(), *local.months["format"]["wide"].values()]
    words = [word for word in names if word == word.encode(encoding, "replace").decode(encoding)]
    plain = rng.sample([word for word in english.territories.values() if word.isascii()], rng.choice([3, 50]))
    words = [rng.choice(words)] if one_word else words
    sign = rng.choice(SIGNS if language in WESTERN and not one_word else [""])
    share, separator = rng.choice([0.05, 0.3, 1, 1]), rng.choice(",;\t")
    header = ["id", rng.choice(words) if share == 1 else "name", "value" + sign * rng.randrange(2)]
    in_cells = sign * (header[2] == "value")
    rows = [
        [str(row), rng.choice(words if rng.random() < share else plain), f"{rng.uniform(0, 99):.1f}{in_cells}"]
        for row in range(rng.choice([5, 20, 50, 200]))
    ]
    return "".join(separator.join(row) + "\r\n" for row in [header, *rows])


def make_tables(group: str, seed: int) -> Iterator[tuple[str, bytes]]:
    rng, count = random.Random(f"{group} {seed}"), 0
    while count < TABLES_PER_GROUP:
        language, encoding = rng.choice(GROUPS[group])
        if not (text := make_table(language, encoding, "one word" in group, rng)).isascii():
            count += 1
            yield text, text.encode(encoding)


def with_chardet(**options) -> Callable[[bytes], str]:
    return lambda content: content.decode(chardet.detect(content, **options)["encoding"] or "ascii", "replace")


READERS: dict[str, Callable[[bytes], str]] = {
    "chardet, common code pages (somatlas)": with_chardet(include_encodings=ENCODINGS),
    "chardet, also cp1250 and cp1257": with_chardet(include_encodings=[*ENCODINGS, "cp1250", "cp1257"]),
    "chardet, also cp949": with_chardet(include_encodings=[*ENCODINGS, "cp949"]),
    "chardet, Unicode and cp1252": with_chardet(include_encodings=ENCODINGS[: ENCODINGS.index("cp1252") + 1]),
    "chardet, defaults": with_chardet(),
    "chardet, the web's encodings": with_chardet(encoding_era=chardet.EncodingEra.MODERN_WEB, prefer_superset=True),
    "charset-normalizer, defaults": lambda content: str(charset_normalizer.from_bytes(content).best()),
    "charset-normalizer, Unicode and cp1252": lambda content: str(
        charset_normalizer.from_bytes(content, cp_isolation=["ascii", "utf_8", "utf_16", "utf_32", "cp1252"]).best()
    ),
    "UnicodeDammit, UTF-8 first": lambda content: UnicodeDammit(content, user_encodings=["utf-8"]).unicode_markup,
    "UnicodeDammit, UTF-8 and cp1252": lambda content: (
        UnicodeDammit(content, user_encodings=["utf-8", "cp1252"]).unicode_markup
    ),
}


def main(seed: int = 1) -> None:
    tables = {group: list(make_tables(group, seed)) for group in GROUPS}
    print(f"| Right, of {TABLES_PER_GROUP} | " + " | ".join(GROUPS) + " |\n|" + "---|" * (len(GROUPS) + 1))
    for name, read in READERS.items():
        right = Counter(
            group for group in GROUPS for text, content in tables[group] if read(content).lstrip("\ufeff") == text
        )
        print(f"| {name} | " + " | ".join(str(right[group]) for group in GROUPS) + " |")


if __name__ == "__main__":
    main()
