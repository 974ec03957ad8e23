"""Tokenization of text into normalized words, and English stop words."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Set

import regex

# Unlike in `re`, this \w matches combining marks, which are vowels in Indic scripts.
_WORD = regex.compile(r"\w+")
_UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}"
_CHARACTER_OR_RUN = regex.compile(rf"[{_UNSPACED_SCRIPTS}]|[^{_UNSPACED_SCRIPTS}]+")
_INVISIBLE = dict.fromkeys((0xAD, 0x200C, 0x200D, 0x2060))  # soft hyphen and joiners
_EXPANSIONS = {
    "can't": "can not",
    "cannot": "can not",
    "won't": "will not",
    "shan't": "shall not",
    "ain't": "is not",
    "n't": " not",  # last, because the irregular forms contain it
}

#: English function words without the negations, and the fragments that an apostrophe splits off.
STOP_WORDS = """
    a an the this that these those each every either some any all both few fewer
    many much more most less least several such other others another own same enough
    i me my mine myself we us our ours ourselves you your yours yourself yourselves he him his
    himself she her hers herself it its itself they them their theirs themselves one ones
    who whom whose which what whoever whatever whichever when whenever where wherever why how
    somebody someone something somewhere anybody anyone anything anywhere everybody everyone
    everything everywhere
    about above across after against along among amongst around as at before behind below beneath
    beside besides between beyond by despite down during except for from in inside into like near
    of off on onto out outside over past per since through throughout till to toward towards under
    until unto up upon via with within
    and but or so yet because although though while whilst whereas if unless whether than then
    thus hence therefore however moreover nevertheless otherwise instead meanwhile
    am is are was were be been being have has had having do does did doing done
    can could may might must shall should will would ought
    get gets got getting go goes going went gone come comes came say says said saying
    only just also too very quite rather really almost already always ever often
    sometimes still again once here there now even else well perhaps maybe indeed away yes
    s d m ll re ve
""".split()  # noqa: SIM905


def normalize_text(text: str) -> str:
    """Fold case and apply NFKC, so that equivalent spellings are equal."""
    if text.isascii():
        return text.lower()
    composed = unicodedata.normalize("NFKC", text.translate(_INVISIBLE))
    return unicodedata.normalize("NFKC", composed.casefold())


def expand_negations(text: str) -> str:
    """Normalize `text`, and spell "wasn't" as "was not", so that both have the word "not"."""
    text = normalize_text(text).replace("n’t", "n't").replace("nʼt", "n't")
    for contraction, expansion in _EXPANSIONS.items():
        text = text.replace(contraction, expansion)
    return text


def count_words(text: str, stop_words: Set[str], is_known: Callable[[str], bool]) -> Counter[str]:
    """Chinese and Japanese are split into characters, unless the whole run `is_known`."""
    words = _WORD.findall(normalize_text(text))
    if not text.isascii():
        words = [
            token
            for word in words
            for token in (
                [word] if word.isascii() or is_known(word) else _CHARACTER_OR_RUN.findall(word)
            )
        ]
    counts = Counter(words)
    for word in stop_words & counts.keys():
        del counts[word]
    return counts
