"""What `Relocation`, `Forecast` and `Study` share: a page that is one file."""

from sklearn.utils.validation import check_is_fitted

from somatlas.atlas.base import PathLike, TableModel
from somatlas.page import save_page


class Workflow(TableModel):
    """A model of a table whose page has no options."""

    def to_html(self, path: PathLike | None = None, *, title: str | None = None, force: bool = False) -> str | None:
        """Write the page, one file that works offline.

        Parameters
        ----------
        path : str or path, optional
            Where to write it.
        title : str, optional
            The page's heading.
        force : bool, default=False
            Without it, the only file that is replaced is a page that somatlas wrote and nobody has edited.

        Returns
        -------
        str or None
            The page as text, if there is no `path`.
        """
        check_is_fitted(self)
        page = self._page(title)
        if path is None:
            return page
        save_page(page, path, force=force)
        return None
