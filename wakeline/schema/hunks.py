"""The GraphQL types that show how a text has changed."""

from __future__ import annotations

from strawberry import Private

from wakeline.entities.merge import hunks
from wakeline.entities.merge.hunks import TextHunkLineKind
from wakeline.schema.decorators import enums, field, object_type, plain

enums(TextHunkLineKind)


@object_type
class TextHunkSpan:
    """A run of words in a line, which either all changed or all stayed."""

    text: str = plain("The words, with the spaces and punctuation among them.")
    changed: bool = plain("Whether the other side of the change lacks these words.")


@object_type
class TextHunkLine:
    """One line of a hunk."""

    line: Private[hunks.TextHunkLine]
    kind: TextHunkLineKind = plain("Whether the line stayed, was removed or was added.")
    text: str = plain("The line, with its line break if it has one.")

    @field
    def spans(self) -> list[TextHunkSpan]:
        """The line's text in pieces, which tell the changed words from the others."""
        return [TextHunkSpan(text=each.text, changed=each.changed) for each in self.line.spans]


@object_type
class TextHunk:
    """Changed lines that lie close together, with up to three unchanged lines before and after them."""

    before_line: int = plain("The number of the line at which the hunk starts in `before`, counted from 1.")
    after_line: int = plain("The number of the line at which the hunk starts in `after`, counted from 1.")
    lines: list[TextHunkLine] = plain("The lines in order. Removed lines come before the lines that replace them.")

    @classmethod
    def of(cls, hunk: hunks.TextHunk) -> TextHunk:
        """Build the GraphQL object for a hunk."""
        lines = [TextHunkLine(line=each, kind=each.kind, text=each.text) for each in hunk.lines]
        return cls(before_line=hunk.before_line, after_line=hunk.after_line, lines=lines)
