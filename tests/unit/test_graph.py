from hypothesis import given
from hypothesis import strategies as st

from kbackup._restore.plan.graph import Waves

nodes = st.integers(0, 11)
edges = st.dictionaries(nodes, st.lists(nodes, max_size=3))
ranks = st.lists(st.integers(0, 3), min_size=12, max_size=12).map(
    lambda found: dict(enumerate(found))
)


def positions(order):
    return {node: number for number, wave in enumerate(order.as_lists()) for node in wave}


@given(ranks, edges, edges)
def test_every_need_is_met_or_reported(rank, needs, prefers):
    order = Waves(rank, needs, prefers)
    at = positions(order)
    assert sorted(at) == list(range(12))
    for node, others in needs.items():
        assert all(
            at[other] < at[node] or (node, other) in order.broken for other in set(others) - {node}
        )


@given(ranks, edges, edges)
def test_a_preference_never_breaks_a_need(rank, needs, prefers):
    acyclic = {node: [other for other in others if other < node] for node, others in needs.items()}
    assert Waves(rank, acyclic, prefers).broken == []


@given(ranks)
def test_without_edges_rank_decides(rank):
    at = positions(Waves(rank, {}, {}))
    assert all((at[a] < at[b]) == (rank[a] < rank[b]) for a in rank for b in rank)


def test_long_chains_need_no_recursion():
    count = 20_000
    order = Waves(dict.fromkeys(range(count), 0), {n: [(n + 1) % count] for n in range(count)}, {})
    assert (len(order.as_lists()), len(order.broken)) == (count, 1)


@given(ranks, edges)
def test_preferences_without_a_cycle_are_all_met(rank, prefers):
    acyclic = {
        node: [other for other in others if other < node] for node, others in prefers.items()
    }
    at = positions(Waves(rank, {}, acyclic))
    assert all(at[other] < at[node] for node, others in acyclic.items() for other in others)


def test_a_preference_gives_way_to_a_need_and_the_others_stay():
    order = Waves(dict.fromkeys("abc", 0), needs={"b": ["a"]}, prefers={"a": ["b", "c"]})
    assert (order.as_lists(), order.broken) == ([["c"], ["a"], ["b"]], [])
