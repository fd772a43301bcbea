"""Draws the app's screen as an SVG that needs no font but a monospaced one.

Lines and blocks are drawn as shapes, so they join up whichever font the viewer has.
"""

from xml.sax.saxutils import escape

from rich.cells import cell_len
from rich.style import Style

WIDTH, HEIGHT, MARGIN = 9, 19, 10
FONTS = "'DejaVu Sans Mono', Menlo, Consolas, 'Liberation Mono', monospace"

# For each glyph, the sides of the cell that it reaches: left, right, up, down.
SIDES = ("lr", "ud", "rd", "ld", "ru", "lu", "rud", "lud", "lrd", "lru", "lrud", "lr", "ud")
LINES = {
    glyph: (sides, weight)
    for glyphs, weight in (("─│┌┐└┘├┤┬┴┼╌╎", 1), ("━┃┏┓┗┛┣┫┳┻╋╍╏", 3))
    for glyph, sides in zip(glyphs, SIDES, strict=True)
}
BLOCKS = {"▌": (0, 0, 0.5, 1), "▇": (0, 0.2, 1, 0.6)} | {
    glyph: (0, 1 - eighths / 8, 1, eighths / 8) for eighths, glyph in enumerate("▁▂▃▄▅▆", 1)
}


def screenshot(app):
    palette, strips = app.ansi_theme, app.screen._compositor.render_strips()
    paper = palette.background_color.hex
    backs, fronts = [], []
    for row, strip in enumerate(strips):
        x, y = MARGIN, MARGIN + row * HEIGHT
        for segment in strip:
            style, width = segment.style or Style(), cell_len(segment.text) * WIDTH
            ink = style.color.get_truecolor(palette) if style.color else palette.foreground_color
            back = style.bgcolor.get_truecolor(palette, False).hex if style.bgcolor else paper
            ink, back = (back, ink.hex) if style.reverse else (ink.hex, back)
            if back != paper:
                backs.append(_rectangle(x, y, width, HEIGHT, back))
            fronts += _glyphs(segment.text, x, y, ink, style)
            x += width
    width, height = app.size.width * WIDTH + 2 * MARGIN, len(strips) * HEIGHT + 2 * MARGIN
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" '
            f'width="{width}" height="{height}" font-family="{FONTS}" font-size="15">',
            f'<rect width="{width}" height="{height}" rx="6" fill="{paper}"/>',
            *backs,
            *fronts,
            "</svg>\n",
        ]
    )


def _rectangle(x, y, width, height, fill):
    return f'<rect x="{x:g}" y="{y:g}" width="{width:g}" height="{height:g}" fill="{fill}"/>'


def _glyphs(text, x, y, ink, style):
    shapes, strokes, words = [], {}, [[]]
    for glyph in text:
        if glyph in LINES:
            strokes.setdefault(LINES[glyph][1], []).append(_stroke(glyph, x, y))
        elif glyph in BLOCKS:
            left, top, wide, high = BLOCKS[glyph]
            box = x + left * WIDTH, y + top * HEIGHT, wide * WIDTH, high * HEIGHT
            shapes.append(_rectangle(*box, ink))
        if glyph in LINES or glyph in BLOCKS or glyph == " ":
            words.append([])
        else:
            words[-1].append((x, glyph))
        x += cell_len(glyph) * WIDTH
    for weight, paths in strokes.items():
        shapes.append(f'<path d="{"".join(paths)}" stroke="{ink}" stroke-width="{weight}"/>')
    font = ' font-weight="bold"' * bool(style.bold) + ' font-style="italic"' * bool(style.italic)
    for word in filter(None, words):
        letters = escape("".join(glyph for _, glyph in word))
        place = f'x="{word[0][0]}" y="{y + 14}" textLength="{word[-1][0] + WIDTH - word[0][0]}"'
        shapes.append(f'<text {place} fill="{ink}"{font}>{letters}</text>')
    return shapes


def _stroke(glyph, x, y):
    sides, weight = LINES[glyph]
    middle_x, middle_y, half = x + 4.5, y + 9.5, weight / 2
    if glyph in "╌╍":
        return f"M{x + 2} {middle_y}h5"
    if glyph in "╎╏":
        return f"M{middle_x} {y + 2}v5m0 4v5"
    left = x if "l" in sides else middle_x - half
    right = x + WIDTH if "r" in sides else middle_x + half
    top = y if "u" in sides else middle_y - half
    bottom = y + HEIGHT if "d" in sides else middle_y + half
    across = f"M{left} {middle_y}H{right}" if sides != "ud" else ""
    return across + (f"M{middle_x} {top}V{bottom}" if sides != "lr" else "")
