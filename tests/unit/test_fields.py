import jsonpatch
from hypothesis import given
from hypothesis import strategies as st

from kbackup._kube.fields import differences, same
from kbackup._kube.manifests import decode, encode
from kbackup._kube.patches import json_patch

names = st.sampled_from(["a", "b", "name", "x.y"])
values = st.recursive(
    st.booleans() | st.integers(0, 2) | st.text("a<&\u2028é", max_size=2),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=3),
    max_leaves=10,
)
documents = st.dictionaries(names, values)


@given(documents, documents)
def test_a_json_patch_leads_from_one_to_the_other(before, after):
    before, after = before | {"a/~b": 1}, after | {"a/~b": None}
    assert same(jsonpatch.apply_patch(before, json_patch(before, after)), after)


@given(documents, documents)
def test_there_are_differences_exactly_when_the_json_differs(before, after):
    assert bool(list(differences(before, after))) == (encode(before) != encode(after))


@given(documents)
def test_encoding_round_trips_and_escapes_as_go_does(document):
    assert same(decode(encode(document)), document)
    assert not set("<&\u2028 ") & set(encode(document).decode())


def test_lists_are_matched_by_their_keys():
    before = {"containers": [{"name": "a", "image": "1"}, {"name": "b"}, {"name": "gone"}]}
    after = {"containers": [{"name": "b"}, {"name": "a", "image": "2"}], "labels": {"x.io/y": "z"}}
    assert list(differences(before, after)) == [
        ("containers[name=a].image", "1", "2"),
        ("containers[name=gone]", {"name": "gone"}, None),
        ("containers[order]", ["name=a", "name=b"], ["name=b", "name=a"]),
        ('labels["x.io/y"]', None, "z"),
    ]
