import sys
import zipfile

import document_files as files
import docx
import polars as pl
import pptx
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls

from somatlas import Atlas
from somatlas.io.documents import read_documents
from somatlas.io.extraction import workers
from somatlas.io.extraction.formats import extract
from somatlas.io.extraction.markdown import read_text
from somatlas.io.extraction.markup import extract_visible_text, read_html


def read(path):
    return extract(str(path), 0, path.stat().st_size)


@pytest.mark.parametrize("suffix", files.WRITERS)
def test_a_collection_gives_the_same_map_in_each_format(texts, tmp_path, suffix):
    frame = texts(24)
    for number, (title, body) in enumerate(frame.select("title", "body").rows()):
        files.WRITERS[suffix](tmp_path / f"{number:02}.{suffix}", title, body)
    atlas, expected = Atlas().fit(tmp_path), Atlas(text="body", title="title").fit(frame)
    assert atlas.rows_["som_unit"].to_list() == expected.rows_["som_unit"].to_list()
    assert atlas.clusters_["description"].to_list() == expected.clusters_["description"].to_list()
    fields = [(title, files.AUTHOR, files.DATE) for title in frame["title"]]
    assert (atlas.rows_.select("title", "author", "date").rows(), atlas.notes_) == (fields, [])


def test_a_file_that_cannot_be_read_keeps_its_row_and_is_named(tmp_path):
    files.write_pdf(tmp_path / "good.pdf", "untitled", "A late har-\nvest")
    files.write_pdf(tmp_path / "scan.pdf", "Minutes", "")
    files.write_pdf(tmp_path / "locked.pdf", "Pay", "Secret", files.LOCK)
    (tmp_path / "cut.pdf").write_bytes(b"%PDF-1.4\n1 0 obj")
    (tmp_path / "locked.docx").write_bytes(b"\xd0\xcf\x11\xe0" + bytes(600))
    with zipfile.ZipFile(tmp_path / "other.pptx", "w") as package:
        package.writestr("a.txt", "a")
    for name in ("empty.docx", "empty.mbox", "~$open.docx"):
        (tmp_path / name).touch()
    table = read_documents([tmp_path])
    assert sorted(table.notes) == [
        "Cannot read cut.pdf. It is damaged, or is no PDF file.",
        "Cannot read empty.docx. It is empty.",
        "Cannot read empty.mbox. It holds no message.",
        "Cannot read locked.docx. It is locked with a password, or is in the format from before 2007.",
        "Cannot read locked.pdf. It is locked with a password.",
        "Cannot read other.pptx. It is damaged, or is no PowerPoint file.",
        "Cannot read scan.pdf. It has no text. If it is a scan, it needs OCR first.",
    ]
    assert table.frame.height == 8
    assert table.frame.drop_nulls("title").select("title", "text").rows() == [("good", "A late harvest")]


def test_a_hyphen_at_a_line_s_end_stays_only_in_a_compound(tmp_path):
    files.write_pdf(tmp_path / "a.pdf", "A", "A short-\nterm har-\nvest of bar-\nley")
    files.write_pdf(tmp_path / "b.pdf", "B", "A short harvest this term")
    assert read_documents([tmp_path]).frame["text"][0] == "A short-term harvest of barley"


@pytest.mark.parametrize(
    ("limit", "value", "cause"), [("MAX_SECONDS", 0, "takes longer"), ("MAX_MEMORY_BYTES", 2**24, "needs more")]
)
def test_a_file_beyond_a_limit_is_stopped(tmp_path, monkeypatch, limit, value, cause):
    """The memory is less than Python takes, but more than its launcher on Windows does."""
    (tmp_path / "long.html").write_text("<p>word" * 500_000)
    monkeypatch.setattr(workers, limit, value)
    with pytest.raises(ValueError, match=f"Cannot read long.html. It {cause} than the limit"):
        read_documents([tmp_path])


def test_a_worker_that_has_ended_is_replaced(tmp_path):
    (path := tmp_path / "a.html").write_text("<p>Wheat")
    span, worker = workers.Span(str(path), 0, 8), workers._Worker()
    assert worker.extract(span).text == "Wheat"
    worker.stop("")
    assert "crashed" in worker.extract(span).fault
    assert worker.extract(span).text == "Wheat"
    worker.close()


def test_a_missing_library_is_named(tmp_path, monkeypatch):
    files.write_pdf(tmp_path / "a.pdf", "A", "Wheat")
    monkeypatch.setitem(sys.modules, "pypdfium2", None)
    with pytest.raises(ImportError, match=r"PDF files such as 'a.pdf' need .* pip install '.\[documents\]'"):
        read_documents([tmp_path])


def test_results_in_the_folder_are_not_documents(run, texts, tmp_path):
    (folder := tmp_path / "notes").mkdir()
    for key, body in texts(8).select("key", "body").rows():
        (folder / f"{key}.txt").write_text(body)
    assert run("map", folder, "--out", folder / "map").status == 0
    assert read_documents([folder]).frame.height == 8


def test_a_word_file_counts_what_its_reader_sees(tmp_path):
    document = docx.Document()
    document.sections[0].footer.paragraphs[0].text = "footer"
    paragraph = document.add_paragraph("Late ")
    paragraph.add_run("hidden").font.hidden = True
    document.add_comment(paragraph.runs[0], "comment")
    paragraph._p.append(parse_xml(f"<w:del {nsdecls('w')}><w:r><w:delText>deleted</w:delText></w:r></w:del>"))
    paragraph._p.append(parse_xml(f"<w:ins {nsdecls('w')}><w:r><w:t>harvest</w:t></w:r></w:ins>"))
    document.add_table(1, 1).cell(0, 0).text = "barley"
    document.save(tmp_path / "a.docx")
    assert read(tmp_path / "a.docx").text == "Late harvest\nbarley"


def test_a_presentation_counts_what_its_audience_sees(tmp_path):
    deck = pptx.Presentation()
    shown, hidden = (deck.slides.add_slide(deck.slide_layouts[5]) for _ in range(2))
    shown.shapes.title.text, hidden.shapes.title.text = "Harvest", "hidden"
    hidden.element.set("show", "0")
    shown.notes_slide.notes_text_frame.text = "notes"
    shown.shapes.add_group_shape().shapes.add_textbox(0, 0, 9, 9).text = "barley"
    deck.save(tmp_path / "a.pptx")
    assert read(tmp_path / "a.pptx").text.split() == ["Harvest", "barley"]


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ("<script>var a = '<p>x</p>'</script><nav>Home</nav><p>One\n two<br>three", "One two\nthree"),
        ("<div style='DISPLAY: none'><p style='display:none'>x</p></div><td>a<td>b &amp; c", "ab & c"),
        ("<table><td>a<td>b</table>", "a b"),
        ("<style>.a, #b {display:none} @media print {.c {display:none}}</style><p class=a>x<p id=b>y<p class=c>z", "z"),
        ("<div>Yes</div><div class=gmail_quote>On Monday<blockquote type=cite>No</blockquote></div>", "Yes"),
        ("<div class=gmail_quote>Forwarded</div>", "Forwarded"),
        ("<nav hidden><nav>x</nav></nav>", ""),
    ],
)
def test_html_counts_what_a_browser_shows(markup, text):
    assert extract_visible_text(markup) == text


@pytest.mark.parametrize(("text", "encoding"), [("Нефть", "cp1251"), ("café", "utf-8"), ("石油", "utf-16")])
def test_html_is_read_in_its_encoding(text, encoding):
    assert read_html(f'<meta charset="{encoding}"><p>{text}'.encode(encoding)).text == text


def test_mail_is_decoded_and_its_attachments_are_not_read(tmp_path):
    message = files.make_message("Récolte", "plain")
    message.add_alternative("<p>Le blé</p><img src='logo.png'>", subtype="html", charset="latin-1")
    message.add_attachment("attached", filename="a.txt")
    (tmp_path / "a.eml").write_bytes(message.as_bytes())
    for body in ("First\nFrom here on", "Second"):
        files.write_mbox(tmp_path / "all.mbox", "Boxed", body)
    assert read_documents([tmp_path]).frame.select("file", "title", "text").rows() == [
        ("a.eml", "Récolte", "Le blé"),
        ("all.mbox#1", "Boxed", "First\nFrom here on"),
        ("all.mbox#2", "Boxed", "Second"),
    ]


@pytest.mark.parametrize(
    ("front", "fields"),
    [
        (
            "---\nTitle: No\ntags: [a, b]\nauthors:\n - X\nseo: {a: 1}\n---",
            {"title": "No", "tags": "a|b", "author": "X"},
        ),
        ("---\ntitle: Oil: a history\n---", {"title": "Oil: a history"}),
        ('+++\ntitle = "Oil"\ndate = 2024-03-05\n+++', {"title": "Oil", "date": "2024-03-05"}),
    ],
)
def test_front_matter_becomes_fields(front, fields):
    assert read_text(f"{front}\n> Body", is_markdown=True) == ("Body", fields, "")


def test_a_field_does_not_replace_a_column(tmp_path):
    (tmp_path / "a.md").write_text("---\ntext: other\ndate: last May\n---\nBody")
    frame = read_documents([tmp_path]).frame
    assert (frame["text"][0], frame.row(0)[3:], frame["date"].dtype) == ("Body", ("other", "last May"), pl.String)
