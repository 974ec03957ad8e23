"""Soft counts of query words in texts. Each lane is one query word.

Every float array is float32. One that has a column for each query word is padded to whole vectors.
A result does not depend on its row, so identical texts have identical counts.
"""

from typing import Any

import numpy as np

from slicewise.backends.cpu.jit import kernel
from slicewise.backends.cpu.simd import (
    LANES,
    broadcast,
    get_pointer,
    load,
    multiply_add,
    select_if_less,
    store,
)


@kernel
def fill_row_products(table: Any, rows: Any, queries: Any, out: Any) -> None:
    """Set `out[rows]` to `table[rows] @ queries`. Four rows at a time hide the FMA's latency."""
    dimension, width = queries.shape
    last, zero = len(rows) - 1, broadcast(np.float32(0))
    for first in range(0, len(rows), 4):
        row0, row1 = rows[first], rows[min(first + 1, last)]
        row2, row3 = rows[min(first + 2, last)], rows[min(first + 3, last)]
        x0, x1 = get_pointer(table, row0 * dimension), get_pointer(table, row1 * dimension)
        x2, x3 = get_pointer(table, row2 * dimension), get_pointer(table, row3 * dimension)
        for column in range(0, width, LANES):
            sum0 = sum1 = sum2 = sum3 = zero
            for axis in range(dimension):
                query = load(queries, axis * width + column)
                sum0 = multiply_add(query, x0[axis], sum0)
                sum1 = multiply_add(query, x1[axis], sum1)
                sum2 = multiply_add(query, x2[axis], sum2)
                sum3 = multiply_add(query, x3[axis], sum3)
            store(out, row0 * width + column, sum0)
            store(out, row1 * width + column, sum1)
            store(out, row2 * width + column, sum2)
            store(out, row3 * width + column, sum3)


@kernel
def fill_word_similarities(
    products: Any, starts: Any, rows: Any, scales: Any, min_cosine: Any, squarings: int, out: Any
) -> None:
    """Square each word's cosines `squarings` times. Those below `min_cosine` become 0.

    Word v's cosines are `scales[v]` times the sum of `products[rows[starts[v]:starts[v + 1]]]`.
    """
    width, zero = out.shape[1], broadcast(np.float32(0))
    for word in range(len(scales)):
        for column in range(0, width, LANES):
            values = zero
            for entry in range(starts[word], starts[word + 1]):
                values = values + load(products, np.int64(rows[entry]) * width + column)
            values = values * scales[word]
            values = select_if_less(values, min_cosine, zero, values)
            for _ in range(squarings):
                values = values * values
            store(out, word * width + column, values)


@kernel
def fill_soft_counts(
    similarities: Any, starts: Any, words: Any, counts: Any, texts: Any, out: Any
) -> None:
    """Set `out[i]` to the sum of count × similarity over the words of text `texts[i]`."""
    width, zero = out.shape[1], broadcast(np.float32(0))
    for index in range(len(texts)):
        start = starts[texts[index]]
        size = starts[texts[index] + 1] - start
        word, count = get_pointer(words, start), get_pointer(counts, start)
        for column in range(0, width, LANES):
            table, even, odd = get_pointer(similarities, column), zero, zero
            for k in range(0, size - 1, 2):
                even = multiply_add(load(table, np.int64(word[k]) * width), count[k], even)
                odd = multiply_add(load(table, np.int64(word[k + 1]) * width), count[k + 1], odd)
            if size % 2:
                k = size - 1
                even = multiply_add(load(table, np.int64(word[k]) * width), count[k], even)
            store(out, index * width + column, even + odd)


@kernel
def fill_exact_scores(
    word_masses: Any, starts: Any, words: Any, counts: Any, texts: Any, saturations: Any, out: Any
) -> None:
    """Set `out[i]` to the sum of mass × count / (count + `saturations[i]`) over text `texts[i]`."""
    masses = get_pointer(word_masses, 0)
    for index in range(len(texts)):
        start, total, saturation = starts[texts[index]], np.float32(0), saturations[index]
        word, count = get_pointer(words, start), get_pointer(counts, start)
        for k in range(starts[texts[index] + 1] - start):
            total += masses[word[k]] * count[k] / (count[k] + saturation)
        out[index] = total
