"""Writers of small documents in each format, for tests and benchmarks."""

import html
import mailbox
import textwrap
from datetime import datetime
from email.message import EmailMessage

AUTHOR, DATE = "Ada Lovelace", datetime(2024, 3, 5, 9, 30)
# No password gives these hashes.
LOCK = f"/Encrypt << /Filter /Standard /V 1 /R 2 /P -4 /O <{'ab' * 32}> /U <{'cd' * 32}> >> /ID [<01> <01>]"


def write_pdf(path, title, body, trailer=""):
    """A page for every 45 lines. The text must be ASCII, without brackets or backslashes."""
    lines = [line for paragraph in body.split("\n") for line in textwrap.wrap(paragraph, 90)]
    pages = [lines[start : start + 45] for start in range(0, max(len(lines), 1), 45)]
    kids = " ".join(f"{5 + 2 * i} 0 R" for i in range(len(pages)))
    objects = [
        "<< /Type /Catalog /Pages 2 0 R >>",
        f"<< /Type /Pages /Kids [{kids}] /Count {len(pages)} /MediaBox [0 0 595 842] >>",
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>",
        f"<< /Title ({title}) /Author ({AUTHOR}) /CreationDate (D:{DATE:%Y%m%d%H%M%S}Z) >>",
    ]
    for page in pages:
        stream = "BT /F 10 Tf 50 800 Td 16 TL " + " ".join(f"({line}) '" for line in page) + " ET"
        fonts = "/Resources << /Font << /F 3 0 R >> >>"
        objects.append(f"<< /Type /Page /Parent 2 0 R {fonts} /Contents {len(objects) + 2} 0 R >>")
        objects.append(f"<< /Length {len(stream)} >>\nstream\n{stream}\nendstream")
    content, table = "%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, one in enumerate(objects, 1):
        table += f"{len(content):010} 00000 n \n"
        content += f"{number} 0 obj\n{one}\nendobj\n"
    end = (
        f"trailer\n<< /Size {len(objects) + 1} /Root 1 0 R /Info 4 0 R {trailer} >>\nstartxref\n{len(content)}\n%%EOF\n"
    )
    path.write_bytes((content + table + end).encode("ascii"))


def write_docx(path, title, body):
    import docx

    document = docx.Document()
    document.add_paragraph(title, "Title")
    document.add_paragraph(body)
    document.core_properties.author, document.core_properties.created = AUTHOR, DATE
    document.save(path)


def write_pptx(path, title, body):
    import pptx

    deck = pptx.Presentation()
    slide = deck.slides.add_slide(deck.slide_layouts[1])
    slide.shapes.title.text, slide.placeholders[1].text = title, body
    deck.core_properties.author, deck.core_properties.created = AUTHOR, DATE
    deck.save(path)


def write_html(path, title, body):
    head = f'<title>{title}</title><meta name="author" content="{AUTHOR}"><meta name="date" content="{DATE}">'
    paragraphs = "".join(f"<p>{html.escape(line)}" for line in body.split("\n"))
    path.write_text(f"<html><head>{head}<style>p {{margin: 0}}</style></head><h1>{title}</h1>{paragraphs}")


def write_md(path, title, body):
    path.write_text(f"---\ntitle: {title}\nauthor: {AUTHOR}\ndate: {DATE}\n---\n{body}")


def make_message(title, body):
    message = EmailMessage()
    message["Subject"], message["From"], message["Date"] = title, f"{AUTHOR} <ada@example.org>", DATE
    message.set_content(body)
    return message


def write_eml(path, title, body):
    path.write_bytes(make_message(title, body).as_bytes())


def write_mbox(path, title, body):
    box = mailbox.mbox(path.with_stem("all"))
    box.add(make_message(title, body))
    box.close()


WRITERS = {
    "md": write_md,
    "pdf": write_pdf,
    "docx": write_docx,
    "pptx": write_pptx,
    "html": write_html,
    "eml": write_eml,
    "mbox": write_mbox,
}
