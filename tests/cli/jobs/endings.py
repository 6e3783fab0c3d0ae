"""Forks a worker for each way in which a process can end, and prints {name: [its pid, its exit code]}."""

import _signal
import atexit
import ctypes
import faulthandler
import json
import multiprocessing
import os
import signal
import sys
import threading
import time
from pathlib import Path

signal.signal(signal.SIGTERM, early_handler := lambda *_: os._exit(6))
set_handler = _signal.signal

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


def stuck_outside_python(ready):
    libc, mutex = ctypes.CDLL(None), ctypes.create_string_buffer(64)
    libc.pthread_mutex_lock(mutex)
    ready()
    libc.pthread_mutex_lock(mutex)


def killed_outright(ready):
    handle(lambda *_: os.kill(os.getpid(), signal.SIGKILL))
    set_before_torch(ready)


def chained_by_a_native_handler(ready):
    faulthandler.register(signal.SIGTERM, file=os.open(os.devnull, os.O_WRONLY), chain=True)
    stuck_outside_python(ready)


def set_before_torch(ready):
    ready()
    time.sleep(300)


def exits(ready):
    handle(lambda *_: sys.exit(7))
    set_before_torch(ready)


def joins_its_threads_and_waits_for_the_signal(ready):
    for thread in set(threading.enumerate()) - {threading.current_thread()}:
        thread.join()
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    ready()
    while not signal.sigpending():
        time.sleep(0.01)


def learns_its_rank_late(ready):
    handle(signal.SIG_IGN)
    ready()
    os.environ.update(RANK="5", WORLD_SIZE="8")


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


def has_a_page():
    pages = (path.read_text() for path in Path().glob("*.html"))
    return any(f"process {os.getpid()} " in text and "in take<" in text for text in pages)


def work(ending, ready):
    assert _signal.signal is set_handler
    if ending is not set_before_torch:
        assert signal.signal(signal.SIGTERM, signal.SIG_DFL) is early_handler
    _kept = take(3)
    while not has_a_page():
        time.sleep(0.02)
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
