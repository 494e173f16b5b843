"""Progress reporting for library code, which never prints."""

from collections.abc import Iterable


class ProgressReporter:
    """The base class discards everything. The command line's subclass prints notes and progress bars."""

    def note(self, text: str) -> None: ...

    def track[T](self, items: Iterable[T], what: str, total: int | None = None) -> Iterable[T]:
        """The same items. `what` describes the work that is done on them."""
        return items


SILENT = ProgressReporter()
