import pytest
from model_costs import ops_table

from tracelens_core.testing import TraceBuilder


class MegatronTrace(TraceBuilder):
    """A synthetic trace, analysed with this plugin alone."""

    def report(self, **options):
        return self.analyze(plugins=["megatron"], **options)

    def rows(self, table="ops", key="name", **options):
        """A table's rows by a column whose values are distinct, with None for unknown."""
        if table == "ops":
            frame = ops_table(self, plugins=("megatron",), **options)
        else:
            frame = self.report(**options).tables[table]
        return frame.astype(object).where(frame.notna(), None).set_index(key).to_dict("index")

    def notices(self):
        return {notice.code for notice in self.report().notices}


@pytest.fixture
def trace():
    return MegatronTrace()
