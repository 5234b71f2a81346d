"""What a run must produce, by the documented rules: one step at a time, with no Redis.

Time, retries, limits, `cancel()` and `resume()` must change no result, so they do not appear.
"""

from collections import Counter, defaultdict, deque
from itertools import count

from tests.model.plans import Join, Lost, Map, Question, Split, answer_to, token


class RunFails(Exception):
    """Its argument is the error's type."""


class Interpreter:
    """One run. `schedule` is a `random.Random` that picks among the steps that could go next."""

    def __init__(self, plan, schedule, seen=None):
        self.plan = plan
        self.turns = []
        """Each turn's (channel, value) outputs."""
        self.total = 0
        self.seen = Counter() if seen is None else seen
        """How often each feature came into play, here and in child runs."""
        self._schedule = schedule
        self._lanes = defaultdict(deque)
        self._memory = {}
        self._joins = [group for group in plan.groups if isinstance(group, Join)]
        self._buffers = defaultdict(deque)
        self._ticks = count()

    @property
    def batches_left(self):
        return sum(map(len, self._buffers.values()))

    def turn(self, message):
        """Take one input as far as it goes. Raises `RunFails` if `resume()` could not help."""
        self.turns.append([])
        self._deliver(self.plan.start, message)
        while self._lanes or self._fire_a_reachable_join():
            lane = self._schedule.choice(list(self._lanes))
            step, *arguments = self._lanes[lane].popleft()
            if not self._lanes[lane]:
                del self._lanes[lane]
            step(*arguments)
        if self.batches_left:
            self.seen["stall"] += 1
            raise RunFails("JoinStalled")

    def _deliver(self, target, message):
        self._lanes[target].append((self._execute, self.plan.nodes[target], message))

    def _execute(self, node, message):
        if node.asks and type(message) is not tuple:
            self.seen[f"request: {node.asks}"] += 1
            question = Question(token(message), node.asks == "person")
            # Answers come in any order, so each waits in a lane of its own.
            answer = (self._deliver, node.id, (question.token, answer_to(question)))
            self._lanes[next(self._ticks)].append(answer)
        elif sends := self._handle(node, message):
            for i, group in enumerate(self.plan.groups):
                if node.id in (group.sources if isinstance(group, Join) else [group.source]):
                    route = {Split: self._split, Join: self._buffer, Map: self._map}[type(group)]
                    self._lanes[i, node.id].append((route, group, node.id, sends))

    def _handle(self, node, message):
        self.seen["step"] += 1
        self.seen.update(f"limit: {limit}" for limit in node.limits)
        if node.child:
            self.seen["child"] += 1
            child = Interpreter(node.child, self._schedule, self.seen)
            child.turn(message)
            return [(output, None) for output in child.turns[0]]
        if node.is_troubled_by(message):
            self.seen[node.trouble] += 1
            if node.trouble == "poisoned":
                raise RunFails("Poisoned")
        outputs, sends, self._memory[node.id] = node.react(message, self._memory.get(node.id))
        if node.tallies:
            self.total += outputs[0][1]
        if self.plan.output_from is None:
            self.turns[-1] += outputs
        elif self.plan.output_from == node.id:
            self.turns[-1] += [message for message, _ in sends]
        used = {"memory": node.memory, "delay": node.delay, "address": node.addresses}
        used |= {"update_state": node.tallies, "multiple sends": len(sends) > 1}
        self.seen.update(feature for feature, is_used in used.items() if is_used)
        return sends

    def _split(self, split, _, sends):
        self.seen[split.kind] += 1
        for message, address in sends:
            targets = split.targets
            if split.kind == "condition":
                targets = [target for target in targets if split.holds(target, message)]
            elif split.kind == "switch":
                cases = [target for target in targets[:-1] if split.holds(target, message)]
                targets = cases[:1] or targets[-1:]
            elif split.kind == "selection":
                targets = split.select(message, targets)
            for target in targets:
                if address in (None, target):
                    self.seen["lap"] += int(target) < int(split.source)
                    self._deliver(target, message)

    def _map(self, group, _, sends):
        mapper = self.plan.nodes[group.mapper]
        for items, _ in sends:
            self.seen["empty map" if not items else "child map" if mapper.child else "map"] += 1
            results = []
            for item in items:
                try:
                    [(result, _)] = self._handle(mapper, item)
                except RunFails as failure:
                    if group.on_error != "collect":
                        raise
                    self.seen["collected child" if mapper.child else "collected item"] += 1
                    result = Lost(*failure.args, item)
                results.append(result)
            self._deliver(group.collector, results)

    def _buffer(self, join, source, sends):
        self._buffers[join.target, source].append((next(self._ticks), [sent for sent, _ in sends]))
        if not self._missing(join):
            self.seen["full join"] += 1
            self._fire(join)

    def _missing(self, join):
        return {source for source in join.sources if not self._buffers[join.target, source]}

    def _filled(self, join):
        return list(filter(None, (self._buffers[join.target, source] for source in join.sources)))

    def _fire(self, join):
        batches = [buffer.popleft()[1] for buffer in self._filled(join)]
        self._deliver(join.target, [message for batch in batches for message in batch])

    def _fire_a_reachable_join(self):
        """Called when no step is open, so only other joins' buffers can still reach a source."""
        holding = {join.target: join for join in self._joins if self._filled(join)}

        def awaited(target):
            join = holding[target]
            return [
                other
                for other in holding.keys() - {target}
                if self._missing(join) & self._downstream(other, avoiding=join)
            ]

        due = [
            join
            for target, join in holding.items()
            if join.wait == "reachable"
            and all(target in _closure(other, awaited) for other in _closure(target, awaited))
        ]

        def urgency(join):
            filled = set(join.sources) - self._missing(join)
            lacks_some_of_this_round = any(
                not filled & self._downstream(other, avoiding=join)
                for other in awaited(join.target)
            )
            return lacks_some_of_this_round, min(buffer[0][0] for buffer in self._filled(join))

        if due:
            join = min(due, key=urgency)
            loops = self._downstream(join.target) & set(join.sources)
            self.seen["partial join in a loop" if loops else "partial join"] += 1
            self._fire(join)
        return bool(due)

    def _downstream(self, origin, avoiding=None):
        def targets(source):
            for group in self.plan.groups:
                match group:
                    case Split() if group.source == source:
                        yield from group.targets
                    case Map() if group.source == source:
                        yield group.collector
                    case Join() if source in group.sources and group is not avoiding:
                        yield group.target

        return _closure(origin, targets)


def _closure(origin, neighbours):
    found, ahead = {origin}, [origin]
    while ahead:
        new = set(neighbours(ahead.pop())) - found
        found |= new
        ahead += new
    return found
