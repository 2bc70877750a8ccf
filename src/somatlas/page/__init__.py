"""HTML pages, from plain data: one file each, which makes no network requests."""

from somatlas.page.html_file import embed_page, is_unedited_page, save_page

__all__ = ["embed_page", "is_unedited_page", "save_page"]
