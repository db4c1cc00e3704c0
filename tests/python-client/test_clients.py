"""device-sync beside PyTorch and CuPy on a real GPU. The GPU bundle's run.sh runs this."""

import ctypes
import os
import threading
import time
import unittest
from ctypes import c_bool, c_uint32, c_void_p
from pathlib import Path

lib = ctypes.CDLL(str(Path(__file__).with_name("libclient.so")))
Body = ctypes.CFUNCTYPE(None)
for name, result, arguments in [
    ("parse_name", c_bool, []),
    ("new_stream", c_void_p, []),
    ("import", c_void_p, [c_void_p]),
    ("raw_stream", c_void_p, [c_void_p]),
    ("wait_stream", None, [c_void_p, c_void_p]),
    ("synchronize", None, [c_void_p]),
    ("refuses_as_capturing", c_bool, [c_void_p]),
    ("hold_for", None, [c_void_p, c_uint32]),
    ("mark", c_void_p, [c_void_p]),
    ("query", c_bool, [c_void_p]),
    ("count_on_complete", None, [c_void_p]),
    ("callbacks_counted", c_uint32, []),
    ("under_guard", None, [c_void_p, Body]),
]:
    getattr(lib, name).restype = result
    getattr(lib, name).argtypes = arguments
import_stream = getattr(lib, "import")


def fork_after_parsing_a_name():
    """Must run before anything in this process has started the driver."""
    assert lib.parse_name()
    child = os.fork()
    if child == 0:
        stream = lib.new_stream()
        marker = lib.mark(stream)
        lib.synchronize(stream)
        os._exit(0 if lib.query(marker) else 1)
    return os.waitpid(child, 0)[1]


FORKED_CHILD_STATUS = fork_after_parsing_a_name()

import cupy  # noqa: E402
import torch  # noqa: E402

ABOUT_100_MS = 200_000_000


def current_context():
    context = c_void_p()
    assert ctypes.CDLL("libcuda.so.1").cuCtxGetCurrent(ctypes.byref(context)) == 0
    return context.value


class Clients(unittest.TestCase):
    def test_a_child_forked_after_parsing_a_name_can_use_the_gpu(self):
        self.assertEqual(FORKED_CHILD_STATUS, 0)

    def test_kernels_are_ordered_between_pytorch_and_cupy(self):
        theirs, other = torch.cuda.Stream(), cupy.cuda.Stream(non_blocking=True)
        first, second = import_stream(theirs.cuda_stream), import_stream(other.ptr)
        x, y, z = (torch.zeros(1024, device="cuda") for _ in range(3))
        cupy_x, cupy_y = cupy.from_dlpack(x), cupy.from_dlpack(y)

        def round_trip(value, ordered):
            torch.cuda.synchronize()
            with torch.cuda.stream(theirs):
                torch.cuda._sleep(ABOUT_100_MS)
                x.fill_(value)
            if ordered:
                lib.wait_stream(second, first)
            with other:
                cupy.add(cupy_x, 1, out=cupy_y)
            lib.wait_stream(first, second)
            with torch.cuda.stream(theirs):
                torch.mul(y, 2, out=z)
            lib.synchronize(first)
            return set(z.tolist())

        round_trip(1, ordered=True)  # Loads the kernels.
        self.assertEqual(round_trip(10, ordered=True), {22})
        # The control: with the wait left out, CuPy reads the old value.
        self.assertEqual(round_trip(100, ordered=False), {22})
        self.assertEqual(round_trip(1000, ordered=True), {2002})

    def test_pytorch_runs_on_a_stream_of_ours(self):
        ours = lib.new_stream()
        external = torch.cuda.ExternalStream(lib.raw_stream(ours))
        x = torch.zeros(1024, device="cuda").add_(1)
        torch.cuda.synchronize()
        lib.hold_for(ours, 300)
        with torch.cuda.stream(external):
            x.add_(1)
        marker = lib.mark(ours)
        self.assertEqual((x.tolist()[0], lib.query(marker), external.query()), (1, False, False))
        lib.synchronize(ours)
        self.assertEqual((x.tolist()[0], lib.query(marker)), (2, True))

    def test_a_guard_leaves_pytorchs_context_as_it_was(self):
        ours, theirs, seen = lib.new_stream(), torch.cuda.Stream(), []

        def around_a_guard():
            seen.append(current_context())
            lib.under_guard(ours, Body(lambda: seen.append(current_context())))
            seen.append(current_context())

        with torch.cuda.stream(theirs):
            torch.ones(1, device="cuda")
            around_a_guard()
            self.assertEqual(torch.cuda.current_stream(), theirs)
            self.assertEqual(torch.ones(4, device="cuda").sum().item(), 4)
        thread = threading.Thread(target=around_a_guard)
        thread.start()
        thread.join()
        context = seen[0]
        self.assertIsNotNone(context)
        self.assertEqual(seen, [context, context, context, None, context, None])

    def test_a_graph_capture_survives_our_poller_and_a_users_thread(self):
        x = torch.zeros(1024, device="cuda").add_(1)
        a, b, held = lib.new_stream(), lib.new_stream(), lib.new_stream()
        for_user, for_poller = lib.mark(a), lib.mark(b)
        graph, queries = torch.cuda.CUDAGraph(), []

        def poll(pending):
            queries.append(lib.query(for_user))
            while not lib.query(pending):
                queries.append(False)

        # PyTorch synchronizes the device on the way in, so the pending work is queued inside.
        with torch.cuda.graph(graph):
            x.add_(1)
            lib.hold_for(held, 200)
            pending = lib.mark(held)
            lib.count_on_complete(for_poller)
            lib.count_on_complete(pending)
            user = threading.Thread(target=poll, args=[pending])
            user.start()
            captured = import_stream(torch.cuda.current_stream().cuda_stream)
            self.assertTrue(lib.refuses_as_capturing(captured))
            user.join()
            while lib.callbacks_counted() < 2:
                time.sleep(0.001)
            x.add_(1)
        graph.replay()
        graph.replay()
        self.assertEqual(set(x.tolist()), {5})
        self.assertTrue(queries[0] and len(queries) > 10)


if __name__ == "__main__":
    unittest.main(verbosity=2)
