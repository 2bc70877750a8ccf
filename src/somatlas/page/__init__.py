"""HTML pages, from plain data: one file each, which makes no network requests."""

from somatlas.page.render import embed_page, is_unedited_page, render_page

__all__ = ["embed_page", "is_unedited_page", "render_page"]
