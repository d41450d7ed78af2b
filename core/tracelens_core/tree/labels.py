"""What plugins say of events: their module, pass or place."""

from array import array

import numpy as np
import pandas as pd

from tracelens_core.store.columns import Interner
from tracelens_core.tree.nesting import NONE, Ids


class Labels:
    """A text for some events. They are kept as numbers, since a plugin may label every op."""

    def __init__(self) -> None:
        self._texts = Interner[str]()
        self._ids = array("i")
        self._codes = array("i")

    @property
    def ids(self) -> Ids:
        return np.array(self._ids, np.intp)

    def add(self, ids: Ids, text: str) -> None:
        self._ids.frombytes(ids.astype(np.intc).tobytes())
        self._codes += array("i", [self._texts[text]]) * len(ids)

    def of(self, events: Ids) -> pd.Categorical:
        """The last text that each was given. An event is one that has a label, or NONE."""
        by_id = np.full(self.ids.max(initial=0) + 2, NONE, np.int32)
        by_id[self.ids] = self._codes
        return pd.Categorical.from_codes(by_id[events], pd.Index(list(self._texts), dtype=object))
