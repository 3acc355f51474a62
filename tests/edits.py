"""Generated images and edits for the tests of the copy detector."""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance
from views import make_textured_image


def make_photo(seed, shape=(150, 190)):
    """Return an RGB image with texture at several scales and muted colours."""
    grey = make_textured_image(seed, shape)
    tints = [make_textured_image(1000 + 3 * seed + channel, shape) for channel in range(3)]
    return Image.fromarray(np.dstack([0.8 * grey + 0.2 * tint for tint in tints]).astype(np.uint8))


def recompress(image, quality):
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return Image.open(buffer).copy()


def make_form(lines):
    """Return a page with a fixed heading, a fixed table, and `lines` of text in the table."""
    page = Image.new("L", (420, 560), 255)
    drawing = ImageDraw.Draw(page)
    drawing.text((30, 20), "INVOICE", 0, font_size=40)
    for row, line in enumerate(lines):
        drawing.rectangle((30, 100 + 40 * row, 390, 140 + 40 * row), outline=0)
        drawing.text((40, 110 + 40 * row), line, 0, font_size=15)
    return page


def make_lines(seed):
    rng = np.random.default_rng(seed)
    return ["".join(rng.choice(list("abdeghkmnoprstuw   "), 36)) for _ in range(9)]


EDITS = {
    "half size": lambda image: image.reduce(2),
    "stretched": lambda image: image.resize((120, 120)),
    "quality 30": lambda image: recompress(image, 30),
    "brightened": lambda image: ImageEnhance.Brightness(image).enhance(1.3),
    "cropped": lambda image: image.crop((50, 20, 170, 115)),
    "rotated": lambda image: image.rotate(25, Image.Resampling.BICUBIC),
    "expanded": lambda image: image.rotate(-40, Image.Resampling.BICUBIC, expand=True),
    "quarter turn": lambda image: image.transpose(Image.Transpose.ROTATE_90),
    "mirrored": lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
    "flipped": lambda image: image.transpose(Image.Transpose.FLIP_TOP_BOTTOM).crop(
        (9, 30, 180, 150)
    ),
}
