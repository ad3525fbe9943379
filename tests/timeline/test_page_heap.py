"""The heap's measures in the HTML report."""
from support.heaps import Heap


def test_the_page_has_each_measure_with_folded_stacks(built, scratch, open_page):
    c = Heap()
    c.allocate(1, 1024, "main;keep;xmalloc")
    c.release(3, c.allocate(2, 3072, "main;borrow;libstdc++.so.6!_Znwm"))
    c.release(5, c.allocate(4, 2048, "main;borrow;libstdc++.so.6!_Znwm"))
    c.write(built)
    page = open_page()
    assert page.functions() == {"main": [0, 4096], "keep": [1024, 1024], "borrow": [3072, 3072]}
    assert page.choose_measure("allocated") == "3 samples, 6.00 KiB"
    page.choose_measure("live")
    assert page.functions() == {"main": [0, 1024], "keep": [1024, 1024]}
