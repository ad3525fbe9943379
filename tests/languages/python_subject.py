"""Usage: python_subject.py WORK...    What test_python.py records. Comments mark lines for it."""
import ctypes
import os
import select
import sys
import threading
import time

native = ctypes.PyDLL("./python_native.so")  # its calls keep the GIL
released = ctypes.CDLL("./python_native.so")
native.c_call_back.restype = ctypes.py_object
TURNS = 4000


def repeat(seconds, *functions):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        for _ in range(10):
            for function in functions:
                function()


def sixty():
    native.c_sixty(6 * TURNS)  # in sixty


class Outer:
    """A docstring may hold anything:
def misleading():
    """

    class Größe:
        @staticmethod
        def thirty():
            released.c_thirty(3 * TURNS)  # in thirty


def through_c():
    native.c_call_back(ctypes.py_object(Outer.Größe.thirty))


def generate():
    def ten():
        yield native.c_ten(TURNS)  # in ten

    return list(ten())


def split():
    repeat(0.4, sixty, through_c, generate)


def reuse():
    """Each function's code, name and lines take the memory of the one before."""
    def run(name):
        scope = {"native": native}
        exec(f"def {name}(): native.c_{name}({40 * TURNS})\n{name}()", scope)
        scope.clear()

    repeat(0.15, lambda: run("aaaa"), lambda: run("bbbb"))


def leaf():
    released.c_leaf(10 * TURNS)


def in_thread():
    repeat(0.1, leaf)


def in_fork():
    repeat(0.1, leaf)


def in_subprocess():
    repeat(0.1, leaf)


def recurse(depth):
    return recurse(depth - 1) if depth else repeat(0.1, leaf)


def deep():
    recurse(900)


def false_frames():
    for address in (1, 4096, -8):
        repeat(0.05, lambda: native.c_with_false_frame(ctypes.c_long(address), 100 * TURNS))


def thread():
    worker = threading.Thread(target=in_thread)
    worker.start()
    worker.join()


def crowd():
    """So many threads at once that most get no perf event of their own."""
    barrier = threading.Barrier(40)

    def work():
        barrier.wait()
        repeat(0.02, sixty, generate)
        barrier.wait()

    workers = [threading.Thread(target=work) for _ in range(barrier.parties - 1)]
    for worker in workers:
        worker.start()
    barrier.wait()
    print(open("/proc/self/maps").read().count("[perf_event]"))
    barrier.wait()
    for worker in workers:
        worker.join()


def subinterpreter():
    import _xxsubinterpreters as interpreters
    interpreter = interpreters.create()
    interpreters.run_string(interpreter, "for i in range(2_000_000): pass")
    interpreters.destroy(interpreter)


def farewell():
    """Ends while threads are deep in Python, since the interpreter then frees their states."""
    def descend(depth):
        if depth:
            descend(depth - 1)
        ready.release()
        released.c_leaf(2**31 - 1)

    ready = threading.Semaphore(0)
    for _ in range(2):
        threading.Thread(target=descend, args=(900,), daemon=True).start()
        ready.acquire()
    print(os.getcwd(), sys.flags, sys.getprofile(), sys.gettrace(), *sorted(sys.modules))
    print(os.getpid(), file=sys.stderr)
    sys.exit(7)


def children():
    import multiprocessing
    import subprocess
    child = multiprocessing.get_context("fork").Process(target=in_fork)
    child.start()
    child.join()
    subprocess.run([sys.executable, "-S", __file__, "in_subprocess"], check=True)


def nap():
    time.sleep(0.3)


def wants_gil():
    repeat(0.15, lambda: native.c_leaf(100 * TURNS))


def waits():
    nap()
    workers = [threading.Thread(target=wants_gil) for _ in range(2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()


def allocate():
    native.c_allocate(ctypes.c_size_t(64 << 20))


def waiter():
    released.c_lock()
    released.c_unlock()


def holder():
    released.c_lock()
    worker = threading.Thread(target=waiter)
    worker.start()
    while not released.c_has_waiter():
        time.sleep(0.01)
    time.sleep(0.05)
    released.c_unlock()
    worker.join()


def interruptions():
    """Prints how many short sleeps ended with EINTR, and the open descriptors."""
    libc, pause, failures = ctypes.CDLL(None), (ctypes.c_long * 2)(0, 1000), []
    repeat(0.5, leaf, lambda: failures.append(libc.nanosleep(pause, None)))
    print(-sum(failures), *sorted(os.listdir("/proc/self/fd")))


def serve():
    print("ready", flush=True)
    while not select.select([sys.stdin], [], [], 0)[0]:
        repeat(0.01, sixty, through_c, generate)


for work in sys.argv[1:]:
    globals()[work]()
