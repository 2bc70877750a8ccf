"""The readers of statistical files, of untidy tables, and of documents."""

import email.policy
import tempfile
from functools import partial
from pathlib import Path

import arff
import docx
import pandas as pd
import polars as pl
import pyreadstat
from documents import generated_corpus

from somatlas import Atlas
from somatlas.io import read_table
from somatlas.io.documents import load_documents
from wide import Against, Growth
from wide.tables import table


def calls():
    with tempfile.TemporaryDirectory() as folder:
        yield from _tables(Path(folder))
        yield from _documents(Path(folder))


def _tables(folder):
    frame = table(40_000, 8, 3)
    pyreadstat.write_sav(frame.to_pandas(), sav := folder / "rows.sav")
    frame.to_pandas().to_stata(dta := folder / "rows.dta")
    kinds = [(name, "NUMERIC" if name.startswith("x") else sorted(set(frame[name]))) for name in frame.columns]
    (weka := folder / "rows.arff").write_text(arff.dumps({"relation": "r", "attributes": kinds, "data": frame.rows()}))
    untidy = "Survey\n\n" + frame.write_csv(separator=";", decimal_comma=True).replace("kind", "Größe")
    (german := folder / "rows.csv").write_text(untidy, "cp1252")
    settings = {"sep": ";", "decimal": ",", "skiprows": 2, "encoding": "cp1252"}
    for name, path, peer_name, peer, is_peer in [
        ("SPSS", sav, "pandas", partial(pd.read_spss, sav), True),
        ("Stata", dta, "pandas", partial(pd.read_stata, dta), True),
        ("ARFF", weka, "liac-arff", lambda: arff.loads(weka.read_text()), True),
        ("German CSV with a title", german, "pandas, told all", partial(pd.read_csv, german, **settings), False),
    ]:
        yield Against(f"read_table {name}", partial(read_table, path), peer_name, peer, is_peer)

    answers = pl.Series(["Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree", "Don't know"])
    survey = table(30_000, 20).select(pl.all().map_batches(lambda x: answers[(x.rank() * 5.99 / len(x)).cast(int)]))
    survey = survey.with_columns(uses=pl.concat_str(frame["k0"][:30_000], frame["k1"][:30_000], separator="; "))
    yield Growth("Atlas.fit, ordered answers and sets", *(partial(Atlas().fit, survey[:n]) for n in (3000, 30_000)))


def _documents(folder):
    texts = generated_corpus(100, seed=2)["body"]
    for kind in ("docx", "eml"):
        (folder / kind).mkdir()
    for number, text in enumerate(texts):
        document, message = docx.Document(), email.message.EmailMessage()
        for _ in range(20):
            document.add_paragraph(text)
        document.save(folder / "docx" / f"{number}.docx")
        message["Subject"], message["From"] = text[:30], f"desk{number}@example.org"
        message["Date"] = "Mon, 03 Mar 2025 09:30:00 +0100"
        message.set_content(text)
        (folder / "eml" / f"{number}.eml").write_bytes(message.as_bytes())
    for kind, read in {
        "docx": lambda path: [paragraph.text for paragraph in docx.Document(path).paragraphs],
        "eml": _read_mail,
    }.items():
        ours, loop = partial(load_documents, [folder / kind], []), partial(_read_each, folder / kind, read)
        yield Against(f"a folder of {kind} files", ours, "a plain loop", loop)


def _read_mail(path):
    message = email.message_from_bytes(path.read_bytes(), policy=email.policy.default)
    return message["subject"], message["from"], message["date"], message.get_body().get_content()


def _read_each(folder, read):
    return [read(path) for path in folder.iterdir()]
