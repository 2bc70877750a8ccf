"""What counts of a text: not its styles, scripts and comments, the mail that it quotes, or a footer that many share."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from somatlas.estimators.storage import read_array
from somatlas.io.archive import State
from somatlas.io.extraction.markup import extract_visible_text
from somatlas.text.tokens import map_blocks, split_blocks

_HTML_START = r"(?i)^\s*<(?:!doctype|!--|\?xml|(?:html|head|body|meta|style|div|p|table|span|font|h[1-6])[\s>])"
_UNSEEN = r"(?is)<script\b.*?</script\s*>|<style\b.*?</style\s*>|<!--.*?-->"
_WROTE = r"(?:wrote|writes|schrieb[^\n]*|a écrit|escribió|ha scritto|schreef[^\n]*|escreveu|skrev[^\n]*) ?:"
_QUOTED = "|".join(
    [
        rf"(?m)(?:^(?:On [^\n]*\n)?[^\n]*{_WROTE}\s*\n)?^>(?:[^>=\d\n][^\n]*|>[^>\n][^\n]*|>*)$",
        # All that follows one of these is a signature, or an earlier message.
        r"(?s:^-- \r?\n.*)",
        r"(?s:-{3,} ?(?i:original message|ursprüngliche nachricht|message d'origine|mensaje original) ?-{3,}.*)",
        r"(?s:^(?:From|Von|De) ?: [^\n]*\n(?:Sent|Gesendet|Envoyé|Enviado(?: el)?) ?: .*)",
        rf"(?s:^On [^\n]*\d[^\n]*{_WROTE}\s*\n[^>\s].*)",
    ]
)
_MARKS = ["</", "--", "\n>", "From: ", "Von: ", "De: ", "De : ", "wrote:"]  # a text without any needs no search
_TWO_WORDS = r"\w\W+\w"
_REFERENCE = re.compile(r"\W*(?:\w{1,9}\W+)?\d{1,12}(?: of \d+|/\d+)?\W*")  # such as "Page 2 of 3", among footers
_CUT = "\x1f"

_SAMPLED_TEXTS, _SAMPLED_LENGTH = 5000, 3000  # the characters at either end of a text
_LEAST_TEXTS, _LEAST_SHARE = 5, 0.005  # that end in a sentence, for it to be a footer
_LEAST_HEADER_SHARE = 0.5  # a first line that fewer have may well name their topic
_LEAST_OWN_WORDS = 4  # before a footer; with fewer, the repeated sentences are the text


@dataclass(frozen=True)
class TextCleaner:
    """`footers`, shape (n_sentences, 2), has the length and the hash of each repeated sentence, and not its words."""

    footers: np.ndarray

    @classmethod
    def learn(cls, columns: Sequence[pl.Series]) -> Self:
        """Find the footers in a sample of each column of texts. Copies of a text count once."""
        sentences: set[str] = set()
        for column in columns:
            texts = column.filter(column.str.len_bytes() > 0)
            sample = texts.gather_every(1 + len(texts) // _SAMPLED_TEXTS).unique(maintain_order=True)
            sentences |= _find_footers(_remove_quoted(show_visible(sample)).str.strip_chars())
        return cls(np.array(sorted((len(own), _hash(own)) for own in sentences), np.int64).reshape(-1, 2))

    def clean(self, texts: pl.Series) -> pl.Series:
        """Return what counts of each text. One that is nothing but a quotation or a footer stays whole."""
        texts = _remove_quoted(show_visible(texts))
        if not len(self.footers):
            return texts
        return pl.concat(map_blocks(self._remove_footers, split_blocks(texts)))

    def _remove_footers(self, texts: pl.Series) -> pl.Series:
        pieces = pl.DataFrame({"piece": _split_sentences(texts)}).with_row_index("text").explode("piece")
        sentences = pieces["piece"].str.strip_chars()
        candidates = sentences.filter(sentences.str.len_chars().is_in(self.footers[:, 0].tolist())).unique()
        hashes = set(self.footers[:, 1].tolist())
        kept = pieces.select(
            "text", pl.when(~sentences.is_in([own for own in candidates if _hash(own) in hashes])).then("piece")
        )
        return _restore_emptied(
            kept.group_by("text", maintain_order=True).agg(pl.col("piece").str.join())["piece"], texts
        )

    def to_state(self) -> State:
        return {"footers": self.footers}

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(read_array(state, "footers", (None, 2), 2**62))


def show_visible(texts: pl.Series) -> pl.Series:
    """Return the texts with HTML as a browser shows it."""
    if not texts.str.contains("<", literal=True).any():
        return texts
    pages = (texts.str.contains(_HTML_START) & texts.str.contains("</|<[bB][rR]")).arg_true()
    shown = pl.Series([*map(extract_visible_text, texts.gather(pages))], dtype=pl.String)
    return texts.clone().scatter(pages, shown) if len(pages) else texts


def _remove_quoted(texts: pl.Series) -> pl.Series:
    """Remove quoted replies and signatures, and the scripts, styles and comments in prose that has some HTML."""
    marked = texts.str.contains_any(_MARKS).arg_true()
    if not len(marked):
        return texts
    seen = texts.gather(marked).str.replace_all(_UNSEEN, " ")
    return texts.clone().scatter(marked, _restore_emptied(seen.str.replace_all(_QUOTED, ""), seen))


def _restore_emptied(cleaned: pl.Series, texts: pl.Series) -> pl.Series:
    """Return the `cleaned` texts, with the original in place of one that has fewer than two words left."""
    return cleaned.zip_with(cleaned.str.contains(_TWO_WORDS), texts)


def _split_sentences(texts: pl.Series) -> pl.Series:
    """Cut each text after every line and sentence. The pieces add up to the text."""
    return texts.str.replace_all(r"[.!?] +|[。！？\n]", f"${{0}}{_CUT}").str.split(_CUT)  # noqa: RUF001


def _find_footers(texts: pl.Series) -> set[str]:
    """Return the sentences that many of the texts end in, after words of their own, and those that most start with."""
    starts, ends = (
        [[piece for piece in pieces if not piece.isspace()] for pieces in _split_sentences(part).to_list()]
        for part in (texts.str.head(_SAMPLED_LENGTH // 10), texts.str.tail(_SAMPLED_LENGTH))
    )
    least = max(_LEAST_TEXTS, _LEAST_SHARE * len(texts))
    uses = Counter(sentence for pieces in ends for sentence in {*map(str.strip, pieces)})
    at_end = Counter(sentence for pieces in ends for sentence in _find_ending(pieces, uses, least))
    # A sentence that also turns up within the texts is their content.
    footers = {sentence for sentence, count in at_end.items() if count >= max(least, uses[sentence] / 2)}
    first_lines = Counter(line for pieces in starts for line in {own.strip() for own in pieces if own.endswith("\n")})
    most = max(_LEAST_TEXTS, _LEAST_HEADER_SHARE * len(texts))
    return footers | {line for line, count in first_lines.items() if count > most}


def _find_ending(pieces: list[str], uses: Counter[str], least: float) -> set[str]:
    """Return the last sentences of a text that are all repeated, if words of its own come before them."""
    start = len(pieces)
    while start and (uses[pieces[start - 1].strip()] >= least or _REFERENCE.fullmatch(pieces[start - 1])):
        start -= 1
    own_words = sum(len(piece.split()) for piece in pieces[:start] if uses[piece.strip()] < least)
    return {piece.strip() for piece in pieces[start:]} if own_words >= _LEAST_OWN_WORDS else set()


def _hash(sentence: str) -> int:
    """Return 56 bits that are the same on every machine."""
    return int.from_bytes(hashlib.blake2b(sentence.encode(), digest_size=7).digest())
