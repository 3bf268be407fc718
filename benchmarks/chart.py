"""Milliseconds a step as bars, in SVG."""

from html import escape

_LEFT, _WIDTH, _ROW = 235, 330, 22


def chart(groups):
    """`groups` has, by title, what `steps.compare` gave. Each group has a scale of its own."""
    parts, y = [], 8
    for title, sides in groups.items():
        parts.append(f'<text x="12" y="{(y := y + _ROW)}" font-weight="600">{escape(title)}</text>')
        longest = max(side["ms"] for side in sides.values())
        for name, side in sides.items():
            width, colour = max(_WIDTH * side["ms"] / longest, 1), "#1f6feb" if "Wakeline" in name else "#9aa4b2"
            y += _ROW
            parts += [
                f'<text x="{_LEFT - 8}" y="{y}" text-anchor="end">{escape(name)}</text>',
                f'<rect x="{_LEFT}" y="{y - 12}" width="{width:.0f}" height="15" rx="2" fill="{colour}"/>',
                f'<text x="{_LEFT + width + 6:.0f}" y="{y}">{side["ms"]:.1f} ms, {side["bytes"] / 1000:,.1f} KB</text>',
            ]
        y += 10
    frame = f'xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 {y + 8}" width="720" fill="#1f2328"'
    background = '<rect width="100%" height="100%" rx="6" fill="#fff"/>'
    return "\n".join([f'<svg {frame} font-family="sans-serif" font-size="13">', background, *parts, "</svg>\n"])
