"""What the workflows' estimators share: a page that is one file."""

import os

from sklearn.utils.validation import check_is_fitted

from somatlas.atlas.base import TableModel
from somatlas.page import save_page


class Workflow(TableModel):
    def to_html(
        self, path: str | os.PathLike[str] | None = None, *, title: str | None = None, force: bool = False
    ) -> str | None:
        """Write the page, one file that works offline, to `path`. Without a path, return it as text.

        Without `force`, the only file that is replaced is a page that somatlas wrote and nobody has edited.
        """
        check_is_fitted(self)
        return delivered(self._page(title), path, force)


def delivered(page: str, path: str | os.PathLike[str] | None, force: bool) -> str | None:
    """Save the page, or without a `path` return it."""
    if path is None:
        return page
    save_page(page, path, force=force)
    return None
