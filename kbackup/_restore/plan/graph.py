"""Sorting a dependency graph into waves, in linear time. Cycles are broken, not refused."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import Generic, TypeVar

Node = TypeVar("Node", bound=Hashable)


class Waves(Generic[Node]):
    """Puts each node after those that it `needs`, and where possible those that it `prefers`.

    Otherwise nodes go by rank, and one that waits for a higher rank takes that rank.
    """

    def __init__(
        self,
        ranks: Mapping[Node, int],
        needs: Mapping[Node, Iterable[Node]],
        prefers: Mapping[Node, Iterable[Node]],
    ) -> None:
        self.broken: list[tuple[Node, Node]] = []
        """The needs dropped to break cycles.

        In each pair, the first node now precedes the second.
        """
        firsts = {rank: (rank, 0) for rank in ranks.values()}
        self.place: dict[Node, tuple[int, int]] = {n: firsts[rank] for n, rank in ranks.items()}
        """Each node's effective rank, and its depth within that rank."""
        self._waiting: dict[Node, dict[Node, bool]] = defaultdict(dict)
        self._waited_for_by: dict[Node, list[Node]] = defaultdict(list)
        for edges, firm in ((prefers, False), (needs, True)):
            for node, others in edges.items():
                for other in others:
                    if other not in ranks or other == node:
                        continue
                    # Most edges lead to a Namespace, which its rank alone puts first.
                    if ranks[other] >= ranks[node] or needs.get(other) or prefers.get(other):
                        self._waiting[node][other] = firm
                        self._waited_for_by[other].append(node)
        self._settle([node for node in ranks if node not in self._waiting])
        for node in list(self._waiting):
            while node in self._waiting:
                self._break_cycle_behind(node)

    def as_lists(self) -> list[list[Node]]:
        waves: dict[tuple[int, int], list[Node]] = defaultdict(list)
        for node, place in self.place.items():
            waves[place].append(node)
        return [waves[place] for place in sorted(waves)]

    def _settle(self, ready: list[Node]) -> None:
        while ready:
            done = ready.pop()
            rank, depth = self.place[done]
            for node in self._waited_for_by.pop(done, ()):
                if done in self._waiting.get(node, ()):
                    self.place[node] = max(self.place[node], (rank, depth + 1))
                    ready += self._release(node, done)

    def _release(self, node: Node, other: Node) -> list[Node]:
        del self._waiting[node][other]
        if self._waiting[node]:
            return []
        del self._waiting[node]
        return [node]

    def _break_cycle_behind(self, node: Node) -> None:
        """Drop one edge of a cycle that blocks the node.

        Every waiting node waits for another, so following the edges finds a cycle.
        """
        path: dict[Node, int] = {}
        while node not in path:
            path[node] = len(path)
            node = next(iter(self._waiting[node]))
        cycle = list(path)[path[node] :]
        edges = zip(cycle, [*cycle[1:], node], strict=True)
        first, second = min(edges, key=lambda e: (self._waiting[e[0]][e[1]], self.place[e[0]]))
        if self._waiting[first][second]:
            self.broken.append((first, second))
        self._settle(self._release(first, second))
