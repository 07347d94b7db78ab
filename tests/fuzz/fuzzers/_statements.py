"""Random programs of loops, branches, writes and tensor arrays, as nested tuples.

A name starts with its kind: `f` for floats, `n` for a counter and `a` for a tensor array. Counters
only grow, so every loop ends. Values stay small, so rounding errors do too.
"""

import itertools

PURE = ("product", "mean", "sine", "constant", "detached")
WRITES = ("assign", "add", "scale", "element")
LIMITS = 3  # the number of integer inputs, which end loops and choose branches


class Writer:
    """Makes statements. `names` lists what a block can see, and grows with what it defines."""

    def __init__(self, rng, has_steep_ops):
        self.rng, self.numbers = rng, itertools.count()
        self.pure = (*PURE, "steep") if has_steep_ops else PURE
        self.leaves = set()  # a write that ignores the old value of these would not cut the tape

    def new(self, kind, names):
        names.append(f"{kind}{next(self.numbers)}")
        return names[-1]

    def pick(self, kind, names):
        found = [name for name in names if name[0] == kind]
        return self.rng.choice(found[-3:] if self.rng.random() < 0.5 else found)

    def writable(self, names):
        return self.pick("f", [name for name in names if name not in self.leaves])

    def block(self, names, depth, length):
        kinds = [self.compute] * 4 + [self.write] * 2 + [self.count, self.use_array]
        kinds += [self.loop, self.branch] * (3 - depth)
        return [self.rng.choice(kinds)(names, depth) for _ in range(length)]

    def compute(self, names, depth):
        operands = self.pick("f", names), self.pick("f", names)
        return "compute", self.rng.choice(self.pure), *operands, self.new("f", names)

    def steep(self, names):
        """Make a value with an infinite slope, which only some runs are likely to use."""
        source = self.pick("f", names)
        return "compute", "steep", source, source, self.new("f", names)

    def write(self, names, depth):
        return "write", self.rng.choice(WRITES), self.writable(names), self.pick("f", names)

    def count(self, names, depth):
        if self.rng.random() < 0.4:
            return "counter", self.new("n", names)
        return "increment", self.pick("n", names)

    def use_array(self, names, depth):
        action = self.rng.choice(("append", "append", "replace", "read", "read", "average"))
        array, index = self.pick("a", names), self.pick("n", names)
        value = self.new("f", names) if action in ("read", "average") else self.pick("f", names)
        return "array", action, array, index, value

    def condition(self, names):
        kind = self.rng.choice(("input", "counter", "value"))
        if kind == "input":
            return kind, self.rng.randrange(LIMITS)
        return kind, self.pick("n" if kind == "counter" else "f", names)

    def result(self, candidates, names):
        """Return the name of a tensor that all paths hand back, and otherwise a new name."""
        if len(set(candidates)) == 1:
            return candidates[0]
        return self.new(candidates[0][0], names)

    def branch(self, names, depth):
        form = self.rng.choice(("cond", "cond", "case", "switch_case"))
        count, width = 2 if form == "cond" else 3, self.rng.randrange(3)
        tests = [self.condition(names) for _ in range(count - 1)]
        if form == "switch_case":
            tests = self.pick("n", names)
        shared = [self.pick("f", names) for _ in range(width)]
        is_shared = [self.rng.random() < 0.25 for _ in range(width)]
        sides = []
        for _ in range(count):
            inner = list(names)
            body = self.block(inner, depth + 1, self.rng.randrange(3))
            pairs = zip(shared, is_shared, strict=True)
            sides.append((body, [x if flag else self.pick("f", inner) for x, flag in pairs]))
        columns = zip(*(given for _, given in sides), strict=True)
        return "branch", form, tests, sides, [self.result(column, names) for column in columns]

    def loop(self, names, depth):
        rng, inner = self.rng, list(names)
        first = self.pick("n", names) if rng.random() < 0.3 else None
        inputs = [self.pick("f", names) for _ in range(rng.randrange(4))]
        inputs += [self.pick(kind, names) for kind in "na" if rng.random() < 0.2]
        counter, *variables = [self.new(name[0], inner) for name in ("n", *inputs)]
        floats = [name for name in variables if name[0] == "f"]
        if self.leaves.intersection(inputs) or rng.random() < 0.3:
            self.leaves.update(floats)
        body = self.block(inner, depth + 1, rng.randrange(1, 5))

        def following(name):
            if name[0] != "f" or (chance := rng.random()) < 0.3:
                return name
            if chance < 0.5:
                return rng.choice(floats)
            return self.pick("f", inner) if name in self.leaves else self.writable(inner)

        given = [following(name) for name in variables]
        results = [
            source if last == name else self.new(name[0], names)
            for source, name, last in zip(inputs, variables, given, strict=True)
        ]
        head = (first, counter, rng.randrange(LIMITS), rng.random() < 0.6)
        return "loop", head, inputs, variables, body, given, results
