"""Makes a program from a seed. `python generator.py SEED` lists its steps.

A step names a method of the Player and the thread that calls it. Steps say what is used where, and leave out
the waits between streams, which ordering.py adds. They do not depend on what the allocator answers, so every
allocator gets the same program.
"""

import itertools
import random
import sys
from dataclasses import dataclass, field

MIB = 1 << 20
LARGEST_SMALL = MIB
MOVES = 200  # in a program; each is one step or a few
MOST_LIVE = 24
# A program on a card with room asks for a fraction of it in all, so it fits even if nothing is reused.
ROOMY_CARD, LARGEST_WITH_ROOM = 80 << 30, 256 * MIB
TIGHT_CARDS = (48 * MIB, 128 * MIB, 400 * MIB, 1024 * MIB)

DEFAULT = "default"
POOLED = ("pooled a", "pooled b", "pooled reader")
EXTERNAL = ("external a", "external b", "external reader")
STREAMS = (DEFAULT, *POOLED, *EXTERNAL)
MAIN_THREAD, WORKERS, NEW_THREAD = "main", ("worker 1", "worker 2"), "new"

# Each seed scales these weights, and drops some of the optional moves, so that no move always masks another:
# a program that often waits for the device leaves little to race with.
BASIC_MOVES = {"allocate": 30, "read_and_free": 16, "free": 6, "read": 6, "write": 6, "advance": 12}
OPTIONAL_MOVES = {
    "record": 6,
    "renew": 2,
    "capture": 2,
    "park": 3,
    "synchronize": 1,
    "empty_cache": 1,
    "empty_cache_behind_a_parked_stream": 0.5,
}
GRAPH_MOVES = {"replay": 6, "drop_graph": 1.5}


@dataclass(frozen=True)
class Step:
    number: int
    thread: str
    action: str
    arguments: tuple
    inner: tuple = ()  # the steps during a capture

    def __str__(self):
        return f"step {self.number} on thread {self.thread}: {self.action}{self.arguments}"


@dataclass(frozen=True)
class Program:
    seed: int
    card: int
    schedule: str
    steps: list


@dataclass
class _Block:
    owner: str
    size: int
    recorded: set = field(default_factory=set)


def generate(seed):
    return _Generator(seed).program()


class _Generator:
    def __init__(self, seed):
        self.seed, self.chance = seed, random.Random(seed)
        self.roomy = seed % 2 == 0
        self.card = ROOMY_CARD if self.roomy else self.chance.choice(TIGHT_CARDS)
        self.largest = LARGEST_WITH_ROOM if self.roomy else self.card // 3
        self.small_share = self.chance.choice([0.1, 0.3, 0.8])
        owners = [name for name in STREAMS if not name.endswith("reader")]
        self.owners = self.chance.sample(owners, self.chance.randint(1, len(owners)))
        self.steps, self.step_numbers, self.names = [], itertools.count(1), itertools.count(1)
        self.blocks, self.parked = {}, None
        self.graphs = {}  # each with the blocks from outside that it reads

    def program(self):
        moves = BASIC_MOVES | GRAPH_MOVES
        moves |= {move: weight for move, weight in OPTIONAL_MOVES.items() if self.sometimes(0.6)}
        weights = [weight * self.chance.uniform(0.5, 1.5) for weight in moves.values()]
        for move in self.chance.choices(list(moves), weights, k=MOVES):
            getattr(self, move)()
        self.unpark()
        return Program(self.seed, self.card, self.chance.choice(["manual", "late"]), self.steps)

    def emit(self, action, *arguments, threads=(MAIN_THREAD, *WORKERS)):
        self.steps.append(Step(next(self.step_numbers), self.chance.choice(threads), action, arguments))

    def sometimes(self, share):
        return self.chance.random() < share

    def any_of(self, things):
        return self.chance.choice(list(things)) if things else None

    def any_size(self):
        if self.sometimes(0.1):
            return LARGEST_SMALL + self.chance.choice([-511, 0, 1])
        if self.sometimes(self.small_share):
            return self.chance.randint(1, self.chance.choice([4096, LARGEST_SMALL, LARGEST_SMALL]))
        if self.blocks and self.sometimes(0.2):
            return self.any_of(self.blocks.values()).size
        return self.chance.randint(LARGEST_SMALL + 1, self.largest // self.chance.choice([1, 1, 3, 10]))

    # Blocks

    def new_block(self, owner, **where):
        name, block = f"block {next(self.names)}", _Block(owner, self.any_size())
        self.blocks[name] = block
        self.emit("allocate", name, owner, block.size, **where)
        if self.sometimes(0.7):  # the others are written later, or never
            self.emit("write", name, owner, **where)
        return name

    def release(self, name):
        for graph in [graph for graph, inputs in self.graphs.items() if name in inputs]:
            self.drop_graph(graph)
        del self.blocks[name]
        self.emit("free", name, threads=(MAIN_THREAD, *WORKERS, NEW_THREAD))

    def allocate(self):
        while len(self.blocks) >= MOST_LIVE or sum(it.size for it in self.blocks.values()) > self.card:
            self.read_and_free()
        self.new_block(self.any_of(self.owners))

    def free(self):
        if name := self.any_of(self.blocks):
            self.release(name)

    def read(self):
        if name := self.any_of(self.blocks):
            self.emit("read", name, self.any_of(STREAMS))
        return name

    def read_and_free(self):
        if name := self.read():
            self.release(name)

    def write(self):
        if name := self.any_of(self.blocks):
            self.emit("write", name, self.blocks[name].owner if self.sometimes(0.8) else self.any_of(STREAMS))

    def record(self):
        if name := self.any_of(self.blocks):
            stream = self.any_of(STREAMS)
            self.blocks[name].recorded.add(stream)
            for action in self.chance.sample(["record", self.any_of(["read", "read", "write"])], 2):
                self.emit(action, name, stream)
            if self.sometimes(0.6):
                self.release(name)

    # Streams and waits

    def advance(self):
        self.emit("advance", self.any_of([*STREAMS, *self.owners]), self.any_of([1, 2, 5, 1000]))

    def renew(self):
        """PyTorch records an event on each recorded stream at the free, so those blocks must go first."""
        stream = self.any_of(EXTERNAL)
        for name in [name for name, block in self.blocks.items() if stream in block.recorded]:
            self.release(name)
        if self.parked == stream:
            self.unpark()
        self.emit("renew", stream)

    def park(self):
        """On a full card PyTorch waits for the device too."""
        self.unpark()
        if self.roomy:
            self.parked = self.any_of(STREAMS)
            self.emit("park", self.parked)

    def unpark(self):
        if self.parked:
            self.emit("unpark", self.parked)
        self.parked = None

    def synchronize(self):
        self.unpark()
        self.emit("synchronize", self.any_of(STREAMS))

    def empty_cache(self):
        self.unpark()
        self.emit("empty_cache")

    def empty_cache_behind_a_parked_stream(self):
        """The second call has nothing to release, and so nothing to wait for."""
        self.empty_cache()
        self.parked = self.any_of(STREAMS)
        self.emit("park", self.parked)
        self.emit("empty_cache")
        self.unpark()

    # Graphs

    def capture(self):
        """The graph has two branches, which allocate, read each other's blocks and leave some as outputs."""
        graph, number = f"graph {next(self.names)}", next(self.step_numbers)
        first = self.any_of([name for name in self.owners if name != DEFAULT] or POOLED[:1])
        branches = (first, self.any_of([name for name in POOLED if name != first]))
        mode = self.any_of(["global", "thread_local", "relaxed"])
        shares_with = self.any_of(self.graphs) if self.sometimes(0.4) else None
        outer, self.steps = self.steps, []
        self.graphs[graph] = set()
        own = [self.new_block(branches[0])]
        for _ in range(self.chance.randrange(12)):
            if self.sometimes(0.7):
                self.captured_move(graph, branches, own)
            else:
                self.move_beside_a_capture(branches, own, mode)
        inner, self.steps = tuple(self.steps), outer
        self.steps.append(Step(number, MAIN_THREAD, "capture", (graph, branches, mode, shares_with), inner))

    def captured_move(self, graph, branches, own):
        move, stream = self.any_of(["allocate", "input", "free", "free"]), self.any_of(branches)
        if move == "input" and (name := self.any_of([it for it in self.blocks if it not in own])):
            self.graphs[graph].add(name)
            self.emit("read", name, stream)
        elif move == "free" and own:
            name = own.pop(self.chance.randrange(len(own)))
            self.emit("read", name, stream)
            if stream in POOLED and self.sometimes(0.3):
                self.emit("record", name, stream)
            self.release(name)
        else:
            own.append(self.new_block(stream if stream in self.owners else branches[0]))

    def move_beside_a_capture(self, branches, own, mode):
        """Any thread may free. Another may allocate, unless the capture's mode forbids it cudaMalloc."""
        owner = self.any_of([name for name in self.owners if name not in branches])
        if owner and mode != "global" and self.sometimes(0.5):
            self.new_block(owner, threads=WORKERS)
            return
        needed = set(own).union(*self.graphs.values())
        # PyTorch puts off a free's events until after the capture, when an external stream may be gone.
        spare = [
            name
            for name, it in self.blocks.items()
            if name not in needed and it.recorded <= {DEFAULT, *POOLED}
        ]
        if name := self.any_of(spare):
            self.release(name)

    def replay(self):
        if graph := self.any_of(self.graphs):
            self.emit("replay", graph, self.any_of(STREAMS))

    def drop_graph(self, graph=None):
        if graph := graph or self.any_of(self.graphs):
            del self.graphs[graph]
            self.emit("drop_graph", graph)


if __name__ == "__main__":
    listed = generate(int(sys.argv[1]))
    print(f"A card of {listed.card // MIB} MiB, and the {listed.schedule} schedule")
    for step in listed.steps:
        print(step, *step.inner, sep="\n    ")
