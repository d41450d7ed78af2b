"""The tree of modules. The rows under each sum to it, and the roots to all the time."""

from collections import defaultdict
from typing import NamedTuple

from tracelens_builtin.html.figures.layout import cut
from tracelens_core import Report
from tracelens_core.toolkit.headline import Row, table_rows
from tracelens_core.toolkit.text import counted

_MAX_MODULES = 800
_DEEPEST = 32
_LONGEST_NAME = 60
_MIN_US = 0.001
"""Times are whole nanoseconds, so less than this is left over from rounding."""


class Node(NamedTuple):
    name: str
    us: float
    children: list["Node"]
    is_module: bool = True


class ModuleTree(NamedTuple):
    roots: list[Node]
    total_us: float


def module_tree(report: Report) -> ModuleTree | None:
    time = report.subject.time_column
    rows = sorted(table_rows(report, "modules"), key=lambda row: (-row[time], row["module"]))
    children: defaultdict[str, list[Row]] = defaultdict(list)
    for row in rows:
        parent, _, own = row["module"].rpartition("/")
        if own:
            children[parent].append(row)
    drawn = {row["module"] for row in rows[:_MAX_MODULES]}

    def nodes(parent: str, depth: int, rest: Node) -> list[Node]:
        """`rest` is the parent's time that is in no module inside it."""
        shown = [row for row in children[parent] if row["module"] in drawn]
        hidden = [row[time] for row in children[parent] if row["module"] not in drawn]
        smaller = Node(f"({counted(len(hidden), 'smaller module')})", sum(hidden), [], is_module=False)
        remainders = [own for own in (rest, smaller) if own.us >= _MIN_US / 2]
        return sorted([*(node(row, depth) for row in shown), *remainders], key=lambda own: -own.us)

    def node(row: Row, depth: int) -> Node:
        own_ops = Node("(its own ops)", row["own_us"], [], is_module=False)
        opens = children[row["module"]] and depth < _DEEPEST
        name = cut(row["module"].rpartition("/")[2], _LONGEST_NAME)
        return Node(name, row[time], nodes(row["module"], depth + 1, own_ops) if opens else [])

    if not (in_modules := sum(row[time] for row in children[""])):
        return None
    total = max(sum(row[time] for row in table_rows(report, "categories")), in_modules)
    return ModuleTree(nodes("", 1, Node("(outside modules)", total - in_modules, [], is_module=False)), total)
