from tracelens_core import Change
from tracelens_core.toolkit.targets import Assumed


def test_equal_shares_get_the_same_change():
    change, least, most = Assumed(expected=1, least=0.25, most=1).changes(lambda share: Change(durations_ns=8 * share))
    assert (change.durations_ns, least.durations_ns) == (8, 2)
    assert most is change
