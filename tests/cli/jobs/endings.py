"""Forks a worker for each way in which a process can end, and prints {name: [its pid, its exit code]}."""

import asyncio
import atexit
import ctypes
import faulthandler
import json
import multiprocessing
import os
import signal
import sys
import time

signal.signal(signal.SIGTERM, early_handler := lambda *_: os._exit(6))

import torch  # noqa: E402

import repage  # noqa: E402

context = multiprocessing.get_context("fork")
os.register_at_fork(after_in_child=atexit._clear)  # as multiprocessing does from Python 3.13


def take(mib):
    return torch.empty(mib << 20, dtype=torch.uint8, device="cuda")


def handle(handler):
    assert signal.signal(signal.SIGTERM, handler) is signal.SIG_DFL
    assert signal.getsignal(signal.SIGTERM) is handler


def default(ready):
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    ready()
    while True:
        take(1)


def stuck_outside_python(ready, library=ctypes.CDLL):
    libc, mutex = library(None), ctypes.create_string_buffer(64)
    libc.pthread_mutex_lock(mutex)
    ready()
    libc.pthread_mutex_lock(mutex)


def about_to_exit(ready):
    os.kill(os.getpid(), signal.SIGTERM)
    ready()


def restored_default(ready):
    handle(print)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    default(ready)


def chained_by_a_native_handler(ready):
    faulthandler.register(signal.SIGTERM, file=os.open(os.devnull, os.O_WRONLY), chain=True)
    stuck_outside_python(ready)


def set_before_torch(ready):
    ready()
    time.sleep(300)


def exits(ready):
    handle(lambda *_: sys.exit(7))
    set_before_torch(ready)


def sends_it_again(ready):
    def handler(number, _):
        signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)
        os._exit(1)

    handle(handler)
    set_before_torch(ready)


def goes_on_under_asyncio(ready):
    async def serve():
        stop = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
        ready()
        await stop.wait()

    asyncio.run(serve())


def ignores(ready):
    handle(signal.SIG_IGN)
    os.kill(os.getpid(), signal.SIGTERM)
    ready()


def stops_its_own_child(ready):
    child = context.Process(target=time.sleep, args=[300])
    child.start()
    child.terminate()
    child.join()
    handle(signal.SIG_IGN)
    ready()
    sys.exit(-child.exitcode)


def holds_the_gil(ready):
    sys.setswitchinterval(1000)
    ctypes.PyDLL(None).kill(os.getpid(), signal.SIGTERM)
    stuck_outside_python(lambda: None, ctypes.PyDLL)


def runs_out_of_memory(ready):
    handle(signal.SIG_IGN)
    ready()
    with repage.region("idle"):
        _asleep = take(64)
    repage.sleep("idle", discard=True)
    _weight = torch.nn.Parameter(take(32), requires_grad=False)
    spike = [take(100), torch.empty(1000 << 20, dtype=torch.uint8, device="cuda")]  # </code><script>
    del spike
    exec(compile("kept = take(2), torch.empty(1, device='cuda')", "<img src=x>", "exec"), {**globals()})
    take(1 << 20)


def work(ending, ready):
    if ending is not set_before_torch:
        assert signal.signal(signal.SIGTERM, signal.SIG_DFL) is early_handler
    _kept = take(3)
    ending(ready)


outcomes = {}
for name in sys.argv[1:]:
    receiver, sender = context.Pipe(duplex=False)
    worker = context.Process(target=work, args=[globals()[name], lambda to=sender: to.send(0)])
    worker.start()
    sender.close()
    receiver.poll(120)
    worker.terminate()
    worker.join(120)
    outcomes[name] = worker.pid, worker.exitcode
    worker.kill()
print(json.dumps(outcomes))
