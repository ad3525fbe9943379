"""Composed recordings of allocations and releases."""
from support.composing import PID, Composition

FREED, UNKNOWN, BY_EXIT, BY_DEATH = range(4)


class Heap(Composition):
    def __init__(self, interval=1, **options):
        super().__init__(**options)
        self.blocks = self.releases = 0
        self.define("heap", PID, interval, 1)

    def allocate(self, time, size, stack, tid=1, weight=None):
        self.blocks += 1
        self.add(time, "allocation", self.thread(tid), self.stack(stack), self.blocks, size,
                 weight or size, (weight or size) // size, 0, "")
        return self.blocks

    def release(self, time, block, cause=FREED):
        self.releases += 1
        self.add(time, "release", self.releases, block, 0, cause)
