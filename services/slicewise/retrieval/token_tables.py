"""Finding the input embedding matrix among a model's tensors."""

from collections.abc import Mapping, Sequence

from slicewise.core.errors import InputError

#: Module names in published architectures. An earlier one takes precedence.
_INPUT_MODULES = (
    "shared",
    "word_embeddings",
    "embed_tokens",
    "tok_embeddings",
    "wte",
    "embed_in",
    "word_embedding",
    "token_embedding",
    "token_embeddings",
    "tokens_embed",
)
_OUTPUT_MODULES = frozenset(
    (
        "lm_head",
        "generator_lm_head",
        "head",
        "embed_out",
        "proj_out",
        "output",
        "output_layer",
        "output_projection",
        "decoder",
        "vocab_projector",
    )
)


def _get_module_name(key: str) -> str:
    return key.removesuffix(".weight").rpartition(".")[2]


def select_token_table(shapes: Mapping[str, Sequence[int]], token_count: int) -> str:
    """Return the key of the input embedding. An output layer has the same shape.

    Raises:
        InputError: If no matrix has `token_count` rows, or the names do not tell which it is.
    """
    row_counts = {
        key: shape[0]
        for key, shape in shapes.items()
        if len(shape) == 2 and shape[0] >= token_count
    }
    if not row_counts:
        message = f"has no matrix with a row for each of its {token_count} tokens"
        raise InputError("embeddings.model", message)
    for module in _INPUT_MODULES:
        if keys := [key for key in row_counts if _get_module_name(key) == module]:
            return min(keys, key=lambda key: ("decoder" in key, key))
    # A table may be padded. With a small vocabulary, hidden layers can have still more rows.
    min_row_count = min(row_counts.values())
    keys = sorted(key for key, row_count in row_counts.items() if row_count == min_row_count)
    # An output layer that stands alone is tied to the input embedding, which was not saved twice.
    keys = [key for key in keys if _get_module_name(key) not in _OUTPUT_MODULES] or keys
    if len(keys) > 1:
        message = f"has several matrices that could be its token table ({', '.join(keys[:5])})"
        raise InputError("embeddings.model", f"{message}; supply words and vectors instead")
    return keys[0]
