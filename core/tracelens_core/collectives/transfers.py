"""Match each send with its receive, and find whose arrival each of them waited for."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from tracelens_core.collectives.clocks import JITTER_NS, MAX_DRIFT, ends_together_ns

NONE = -1


def pair_transfers(transfers: pd.DataFrame, leads: Mapping[int, int], call_hook: Callable[..., Any]) -> pd.Series:
    """For each call, the index of its other side, or NONE. Where no peer is recorded, the plugins are asked."""
    partner = _in_order(transfers)
    has_peer = (partner != NONE).groupby([transfers["rank"], transfers["lane"]]).transform("all")
    if has_peer.all() or (guessed := call_hook("pair_transfers", transfers=transfers[~has_peer], leads=leads)) is None:
        return partner
    return partner.where(partner != NONE, guessed.reindex(partner.index, fill_value=NONE))


def _in_order(transfers: pd.DataFrame) -> pd.Series:
    """The n-th send to a rank in a step is its n-th receive from there, unless one of them has lost some."""
    known = transfers.dropna(subset=["source", "destination"])
    series = known.groupby(["group", "source", "destination", "step"], dropna=False).ngroup()
    number = known.groupby([series, "rank"]).cumcount()
    pair = known.groupby([series, number]).ngroup()
    fits = (pair.groupby(pair).transform("size") == 2) & (known["bytes"].groupby(pair).transform("nunique") <= 1)
    rows = known.index.to_series()[fits.groupby(series).transform("all").astype(bool)]
    return (rows.groupby(pair).transform("sum") - rows).reindex(transfers.index, fill_value=NONE)


def awaited_calls(transfers: pd.DataFrame, partner: pd.Series) -> pd.DataFrame:
    """For the calls that could not end before another rank's had begun: that `awaited` call, and the time since.

    `transfers` has `end_ns` on the shared clock. A sender that left before its receiver came waited for none.
    """
    own = transfers[partner != NONE]
    theirs = transfers.loc[partner[own.index]].set_index(own.index)
    apart_ns = own["end_ns"] - theirs["end_ns"]
    drift_ns = MAX_DRIFT * (own["end_ns"] - transfers["end_ns"].median()).abs()
    allowed_ns = ends_together_ns(np.minimum(own["duration_ns"], theirs["duration_ns"])) + drift_ns
    ends_together = (apart_ns.abs() <= allowed_ns) | own["source"].isna()
    since_ns = theirs["duration_ns"] + apart_ns.mask(ends_together, 0)
    found = pd.DataFrame({"awaited": partner[own.index], "since_ns": since_ns})[since_ns > 0]

    is_batched = transfers["source"].isna() & (transfers.groupby("group")["rank"].transform("nunique") > 2)
    late = [_late_arrivals(own, found["since_ns"]) for _, own in transfers[is_batched].groupby("group")]
    found = pd.concat([*late, found]) if late else found
    return found[~found.index.duplicated()]


def _late_arrivals(batches: pd.DataFrame, since_ns: pd.Series) -> pd.DataFrame:
    """The calls of one group that their partners do not explain, but another call does that began a transfer earlier.

    A batch with both neighbours ends when the later one has come, whose own batch may still wait for a third rank.
    """
    known_ns = since_ns.reindex(batches.index)
    usual_ns = known_ns.quantile(0.25)
    starts = (batches["end_ns"] - batches["duration_ns"]).sort_values()
    latest = starts.iloc[(np.searchsorted(starts, batches["end_ns"] - usual_ns / 2) - 1).clip(0)]
    late_ns = batches["end_ns"] - latest.to_numpy()
    is_cause = late_ns.between(0, 2 * usual_ns + JITTER_NS) & (late_ns < batches["duration_ns"])
    is_cause &= (batches["rank"] != batches["rank"][latest.index].to_numpy()) & ~(known_ns < late_ns + JITTER_NS)
    has_all_ranks = batches["rank"].nunique() == batches["group_size"].fillna(0).max()
    causes = pd.DataFrame({"awaited": latest.index, "since_ns": late_ns})
    return pd.DataFrame(causes[is_cause & has_all_ranks])
