"""Readers of word vector files: GloVe, fastText .vec, and word2vec in text or binary form."""

import re

import numpy as np

from slicewise.core.errors import InputError

_BOM = b"\xef\xbb\xbf"
_HEADER = re.compile(rb"\s*(\d{1,12})[ \t]+([1-9]\d{0,5})[ \t\r]*\n")  # word count and dimension
_NUMBERS = re.compile(rb"[-+.\deE\s]+")
_FASTTEXT_MODEL_MAGIC = (793712314).to_bytes(4, "little")
_SAMPLE_BYTES = 1 << 16
_MIN_DIMENSION = 20  # without a header, a narrower file is more likely a table


def _split_numbered_lines(data: bytes) -> list[tuple[int, bytes]]:
    return [(number, line) for number, line in enumerate(data.splitlines(), 1) if line.strip()]


def _is_text_format(body: bytes, dimension: int) -> bool:
    fields = body[: _SAMPLE_BYTES + 32 * dimension].lstrip().partition(b"\n")[0].split()
    return len(fields) > dimension and bool(_NUMBERS.fullmatch(b"".join(fields[-dimension:])))


def is_word_vector_file(data: bytes) -> bool:
    """Detect the formats of `read_word_vectors`, and fastText models, which it rejects."""
    if data.startswith(_FASTTEXT_MODEL_MAGIC):
        return True
    sample = data[:_SAMPLE_BYTES].removeprefix(_BOM)
    if header := _HEADER.match(sample):
        body, dimension = sample[header.end() :], int(header[2])
        binary_byte = re.search(rb"[\0-\x08\x80-\xff]", body.partition(b" ")[2][: 4 * dimension])
        return dimension > 1 and (_is_text_format(body, dimension) or bool(binary_byte))
    rows = [line.split() for _, line in _split_numbered_lines(sample)[:100]]
    words = [row[0] for row in rows]
    return (
        bool(rows)
        and len(rows[0]) > _MIN_DIMENSION
        and _is_text_format(sample, len(rows[0]) - 1)
        and b"." in b"".join(rows[0][1:])  # integers could be a table's column numbers
        and len(set(words)) == len(words)
        and not _NUMBERS.fullmatch(b"".join(words))
    )


def read_word_vectors(data: bytes, field: str) -> tuple[list[str], np.ndarray]:
    """Return the words of a file, and one row of finite numbers for each."""
    if data.startswith(_FASTTEXT_MODEL_MAGIC):
        raise InputError(field, "is a binary fastText model; use its .vec file")
    data = data.removeprefix(_BOM)
    header = _HEADER.match(data)
    if header and not _is_text_format(data[header.end() :], int(header[2])):
        raw_words, vectors = _parse_binary(data, header.end(), int(header[2]), field)
    else:
        raw_words, vectors = _parse_text(_split_numbered_lines(data)[bool(header) :], field)
    if header and len(raw_words) != int(header[1]):
        message = f"has {len(raw_words)} words, but its first line says {int(header[1])}"
        raise InputError(field, message)
    # word2vec truncates long words at a byte offset, which may be inside a character.
    words = [word.decode(errors="replace") for word in raw_words]
    if not (is_finite := np.isfinite(vectors).all(1)).all():
        message = f"gives {words[is_finite.argmin()]!r:.60} a vector that is not finite"
        raise InputError(field, message)
    return words, vectors


def _parse_text(lines: list[tuple[int, bytes]], field: str) -> tuple[list[bytes], np.ndarray]:
    dimension = len(lines[0][1].split()) - 1 if lines else 0
    if dimension < 1:
        raise InputError(field, "must start with a word and its vector, on one line")
    words, rows = [], []
    for line_number, line in lines:
        word, *values = line.rsplit(None, dimension)  # a few GloVe words contain spaces
        suffixes = word.split()[1:]
        try:
            if len(values) < dimension or (
                suffixes and re.fullmatch(rb"-?\d+\.\d\S*", suffixes[-1])
            ):
                raise ValueError
            rows.append(np.array(list(map(float, values))))
        except ValueError:
            expected = f"a word and {dimension} numbers at line {line_number}"
            raise InputError(field, f"must have {expected}, as on the first line") from None
        words.append(word.strip())
    return words, np.stack(rows)


def _parse_binary(
    data: bytes, offset: int, dimension: int, field: str
) -> tuple[list[bytes], np.ndarray]:
    words, rows = [], []
    while (separator := data.find(b" ", offset)) >= 0 and separator + 4 * dimension < len(data):
        words.append(data[offset:separator].strip())
        offset = separator + 1 + 4 * dimension
        rows.append(data[separator + 1 : offset])
    if data[offset:].strip() or not words:
        raise InputError(field, f"is truncated in the middle of word {len(words) + 1}")
    return words, np.frombuffer(bytearray().join(rows), "<f4").reshape(-1, dimension)
