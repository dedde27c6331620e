from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from kbackup._display.terminal import lines_of
from kbackup._display.view import Row, View

WORDS = st.text("abc漢", min_size=1, max_size=12)
CELLS = st.lists(WORDS, min_size=1, max_size=8).map(" ".join)


@given(st.lists(st.tuples(*[CELLS] * 5), min_size=1, max_size=4), CELLS, st.integers(60, 130))
def test_a_view_fits_the_width_and_keeps_every_word_whole(rows, sentence, width):
    view = View(sentence, facts=[("f", sentence)], notices=[sentence])
    view.add_table("", "vwxyz", rows, lambda cells: Row(cells, [sentence], note=sentence))

    narrow, whole = (list(lines_of(view, each)) for each in (width, None))

    def words(lines):
        return Counter(w for line in lines for w in line.plain.split() if w[0] in "abc漢")

    assert max(line.cell_len for line in narrow) <= width
    assert words(narrow) == words(whole)


def test_a_command_stays_on_one_line_so_that_it_can_be_copied():
    command = "/usr/bin/python -m kbackup undo restore-20260131-140500-3fa9 --store s3://acme/prod"

    lines = lines_of(View("", facts=[("undo", command)]), 40)

    assert [line.plain for line in lines] == [f"  undo  {command}"]
