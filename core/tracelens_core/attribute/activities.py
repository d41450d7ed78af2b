"""What a GPU event is by itself, whichever op launched it: compute, communication or a copy."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tracelens_core.attribute.describing import Describer
from tracelens_core.schema.kinds import Kind
from tracelens_core.toolkit.grouping import per_name
from tracelens_core.toolkit.kernels import is_host_transfer

ACTIVITIES = ("compute", "comm", "memcpy")


class Activities(NamedTuple):
    """Each has a value per row of the work."""

    own_category: "pd.Categorical[str]"
    """By the event's name alone."""
    is_communication: NDArray[np.bool_]
    is_transfer: NDArray[np.bool_]
    """A copy that crosses a link, to the host or to another GPU."""
    activity: "pd.Categorical[str]"

    @property
    def is_owners_work(self) -> NDArray[np.bool_]:
        """What the owner's category and model speak of."""
        return ~(self.is_communication | self.is_transfer)


def find_activities(work: pd.DataFrame, describer: Describer) -> Activities:
    is_copy = work["kind"].to_numpy() == Kind.MEMCPY
    are_ops = bool((work["kind"] == Kind.OP).any())  # in a trace without GPU events
    category_of = (lambda _: "other") if are_ops else describer.kernel_category
    is_communication = per_name(work["name"], lambda name: category_of(name) == "communication")
    activity = np.full(len(work), ACTIVITIES.index("compute"))
    activity[is_copy] = ACTIVITIES.index("memcpy")
    activity[is_communication] = ACTIVITIES.index("comm")
    of_names = pd.Categorical([category_of(name) for name in work["name"].cat.categories])
    return Activities(
        own_category=of_names[work["name"].cat.codes.to_numpy()],
        is_communication=is_communication,
        is_transfer=is_copy & (is_communication | per_name(work["name"], is_host_transfer)),
        activity=pd.Categorical.from_codes(activity, pd.Index(ACTIVITIES)),
    )
