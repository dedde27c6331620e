"""Finding a deletion among revisions, with few looks."""

from datetime import UTC, datetime, timedelta

from hypothesis import given
from hypothesis import strategies as st

from kbackup._kube.metadata import Metadata
from kbackup._rescue.clock import Bracket
from kbackup._rescue.deletion import DeletionSearch
from kbackup._rescue.search import AT_ONCE, first_where, spread

NOON = datetime(2026, 1, 31, 12, tzinfo=UTC)


@given(st.integers(1, 300), st.integers(-1, 300))
def test_spread_has_each_revision_once(low, length):
    assert sorted(spread(low, low + length)) == list(range(low, low + length + 1))


@given(st.integers(1, 300), st.integers(-2, 300), st.integers(0, 700), st.sampled_from([1, 2, 16]))
def test_the_first_revision_is_found_however_many_are_tried_at_once(low, length, first, at_once):
    tried = []

    found = first_where(lambda at: tried.append(at) or at >= first, low, low + length, at_once)

    assert found == max(low, min(first, low + length + 1))
    assert all(low <= at <= low + length for at in tried)


def search(lives, oldest, present):
    """A life is the revisions of an object's creation, of its deletion's start, and of its end."""
    looks = []

    def look(revision):
        looks.append(revision)
        if revision < oldest:
            return None
        return [
            Metadata("a", uid=str(born), deletion_timestamp=NOON if revision >= dying else None)
            for born, dying, gone in lives
            if born <= revision < gone
        ]

    return DeletionSearch(look, present, is_unique=True).find(lambda: oldest), len(looks)


@given(st.lists(st.integers(1, 900), min_size=3, max_size=3).map(sorted), st.integers(1, 900))
def test_it_finds_the_last_whole_revision_or_nothing(life, oldest):
    born, dying, gone = life
    found, _ = search([life], oldest, 900)
    if max(born, oldest) < dying:
        assert (found.revision, found.time) == (dying - 1, NOON if dying < gone else None)
    else:
        assert found is None


def test_an_object_that_was_made_again_hides_nothing():
    assert search([(5, 400, 420), (421, 999, 999)], 100, 900)[0].revision == 399
    assert search([(5, 400, 420), (500, 800, 810)], 100, 900)[0].revision == 799


def test_a_busy_cluster_takes_few_looks():
    found, looks = search([(5, 999_950_000, 999_950_400)], 999_800_000, 10**9)
    assert (found.revision, looks < 5 * AT_ONCE) == (999_949_999, True)
    assert search([(5, 2 * 10**9, 2 * 10**9)], 999_800_000, 10**9)[1] < 25


def test_a_write_in_the_same_second_counts_as_later():
    def written(revision, seconds):
        time = NOON + timedelta(seconds=seconds)
        return Metadata("a", resource_version=str(revision), creation_timestamp=time)

    bracket = Bracket(NOON + timedelta(seconds=5.5), 100)
    # A write that only removes a field leaves the old time, as revision 90 has.
    bracket.add([written(10, 1), written(20, 4), written(30, 5), written(90, 2)])
    assert (bracket.last.revision, bracket.high) == (20, 29)
    bracket.add([written(25, 2)])
    assert bracket.last.revision == 20, "it follows a later time, so its own says nothing"


@given(st.integers(0, 200), st.integers(0, 200))
def test_a_namesake_that_went_earlier_is_noticed(between, since):
    lives = {"a": (10, 12), "b": (11, 13 + between)}

    def look(revision):
        return [
            Metadata("a", namespace, namespace, str(born))
            for namespace, (born, gone) in lives.items()
            if born <= revision < gone
        ]

    found = DeletionSearch(look, 13 + between + since, is_unique=False).find(lambda: 1)
    assert found.namespaces == ("a", "b")
