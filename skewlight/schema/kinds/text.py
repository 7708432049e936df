"""Texts: an item is a `Document`, and its attributions go to its tokens."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from skewlight.schema.arrays import Array
from skewlight.schema.aspects import CONCENTRATION_WORDS, Aspect, TokenAttributions, concentration
from skewlight.schema.kinds.base import MediaKind
from skewlight.schema.media import Document, TextInput
from skewlight.schema.pictures import OpenFile


class TextKind(MediaKind):
    """A text. `aspects`, `gauges` and `summaries` list the aspects in the same order."""

    @property
    def _text(self) -> TextInput:
        assert self.feature.text
        return self.feature.text

    @property
    def takes_lists(self) -> bool:
        return self._text.form != "string"

    def read(
        self,
        cell: Any,
        stored: Mapping[str, bytes] | None = None,
        open_file: OpenFile | None = None,
    ) -> Document:
        return self._text.read(cell.tolist() if hasattr(cell, "tolist") else cell)

    def is_one_value(self, sequence: Any) -> bool:
        return self.takes_lists and all(np.isscalar(token) for token in sequence)

    def plain_batch(self, items: Sequence[Document]) -> list[Any]:
        """A list of strings, or of sequences that are padded to the model's length."""
        text = self._text
        return [item if isinstance(item, str) else text.padded(item) for item in items]

    def fingerprint(self, item: Document) -> str:
        return repr(item)

    def blank_item(self) -> Document:
        return self._text.read(None)

    def example_item(self) -> Document:
        text = self._text
        known_words = [word for word in text.vocabulary[:8] if word in text.known and word]
        words = known_words[:2] or ["a"]
        by_form = {"string": " ".join(words), "tokens": words[:1], "ids": [text.unknown]}
        return text.read(by_form[text.form])

    def baseline_cells(self, baseline: Any) -> list[Any]:
        """One token or id stands for a sequence that is full of it."""
        if self.takes_lists and not isinstance(baseline, list):
            return [[baseline] * self._text.length]
        return [baseline]

    def aspects(self) -> list[Aspect]:
        return [
            Aspect("the number of tokens", "the attribution of the whole text"),
            Aspect("the share of distinct tokens", f"{CONCENTRATION_WORDS} tokens", "share"),
            Aspect(
                "the share of unknown tokens", "the share of attribution on unknown tokens", "share"
            ),
            Aspect("the number of key tokens", "the size of the key tokens' attributions"),
            *(
                Aspect(f"the count of {key!r}", f"the attribution of {key!r}")
                for key in self._text.keys
            ),
        ]

    def gauges(self, item: Document) -> Array:
        text = self._text
        words = text.words(item)
        counts = Counter(words)
        is_unknown = text.unknown_flags(list(counts))
        unknown_count = sum(
            count for count, flag in zip(counts.values(), is_unknown, strict=True) if flag
        )
        key_counts = [counts.get(key, 0) for key in text.keys]
        distinct_share = len(counts) / max(len(words), 1)
        unknown_share = unknown_count / max(len(words), 1)
        return np.array(
            [len(words), distinct_share, unknown_share, sum(key_counts), *key_counts], float
        )

    def summaries(self, detail: TokenAttributions, total: float) -> Array:
        sizes = np.abs(detail.attributions)
        by_key = dict.fromkeys(self._text.keys, 0.0)
        for token, attribution in zip(detail.tokens, detail.attributions.tolist(), strict=True):
            if token in by_key:
                by_key[token] += attribution
        unknown_share = sizes[np.array(detail.unknown, bool)].sum() / max(sizes.sum(), 1e-30)
        key_attributions = list(by_key.values())
        key_size = np.abs(key_attributions).sum()
        return np.array([total, concentration(sizes), unknown_share, key_size, *key_attributions])

    def empty_detail(self) -> TokenAttributions:
        return TokenAttributions([], np.empty(0), [])
