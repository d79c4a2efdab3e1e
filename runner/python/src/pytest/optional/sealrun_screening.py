"""The part of sealrun's pytest plugin that tries many mutants in one session, for `verify --base`.

One session finds the mutants that the base's tests catch, and another those of them that the new
tests miss. The mutants share their session's files, so sealrun tries each such miss again in fresh
sandboxes before it believes it.
"""

from __future__ import annotations

import ast
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import pytest
from sealrun_mutants import FUNCTIONS, dotted_name
from sealrun_reruns import Limits, ReachTracer, Rerunner, Result
from sealrun_subtle import KINDS, SubtleModule
from sealrun_swap import Swapper
from sealrun_trace import ProjectPaths, read

# Of the mutants that one test function reaches, this many of the most telling are tried.
MUTANTS_PER_FUNCTION = 400
# A function whose assertions seem weaker gets this many turns for each turn of the others.
TURNS_OF_A_SUSPECT = 4
# For one test function, no more misses than these are looked for: in all, and in one function.
MISSES, MISSES_IN_ONE_PLACE = 12, 3
# How often the tests must pass without a mutant afterwards, if there is time.
CHECKS = 6
PASSING = ("passed", "skipped")


def function_of(test: str) -> str:
    file, separator, name = test.partition("::")
    return file + separator + name.partition("[")[0]


def _functions(node: Any, owner: str = "_") -> Iterator[tuple[Any, str]]:
    """Yields each function with the name of the class that it is in."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, FUNCTIONS):
            yield child, owner
        if not isinstance(child, ast.expr):
            yield from _functions(child, child.name if isinstance(child, ast.ClassDef) else owner)


class Screening:
    def __init__(self, roots: list[str], options: Any, emit: Callable[..., None]) -> None:
        self.roots, self.options, self.emit = roots, options, emit
        self.deadline = options["deadline_ms"] / 1000
        # These hold only the tests that have passed on the code as it is.
        self.passes: dict[Any, Result] = {}
        self.by_line: dict[tuple[str, int], list[Any]] = {}
        self.with_gaps: list[Any] = []
        self.slowest = Result("passed")
        self.has_failures = False

    def time_left(self) -> float:
        return float(self.deadline - time.time())

    def time_for_changed_tests(self) -> float:
        """OpenMP can hang after a fork, and there must then be time to do without one."""
        return float(min(5 + 10 * self.options["milliseconds"] / 1000, self.time_left() / 2))

    def screen(self, items: list[Any]) -> None:
        raise NotImplementedError

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        self.swapper = Swapper(self.roots[0], ProjectPaths(self.roots))
        self.rerunner = Rerunner(session)
        self.screen(session.items)
        return True

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        # A script goes on to its next session, though this one has missed a coverage floor.
        session.exitstatus = 0

    def trace(self, items: list[Any], files: set[str], seconds: float, wants_calls: bool) -> bool:
        """Runs the tests on the code as it is. Returns whether each came to an end."""

        def run() -> list[Result]:
            limits = Limits(min(seconds, self.time_left()))
            return self.rerunner.run(items, limits, False, tracer)

        def tracer() -> ReachTracer:
            return ReachTracer(self.roots, files, wants_calls)

        results = run()
        if not self.passes and any(it.outcome not in PASSING for it in results):
            # If the tests fare no better without a fork, the forks are the safer way.
            self.rerunner.forks = False
            unforked = run()
            passed = [sum(it.outcome == "passed" for it in each) for each in (results, unforked)]
            self.rerunner.forks = passed[1] <= passed[0]
            results = results if self.rerunner.forks else unforked
        self.has_failures = any(it.outcome not in PASSING for it in results)
        for item, result in zip(items, results):
            if result.outcome != "passed" or not result.reach:
                continue
            self.passes[item] = result
            self.slowest = max(self.slowest, result, key=lambda it: it.seconds)
            if result.reach["has_gaps"]:
                self.with_gaps.append(item)
            for name, lines in result.reach["lines"].items():
                for line in lines:
                    self.by_line.setdefault((name, line), []).append(item)
        return len(results) == len(items) and all(it.outcome != "hung" for it in results[-1:])

    def reaching(self, mutant: Any) -> list[Any]:
        first, last = mutant["reach"]
        lines = [self.by_line.get((mutant["file"], line), ()) for line in range(first, last + 1)]
        return list(dict.fromkeys(item for items in lines for item in items))

    def limits(self, items: list[Any]) -> Limits:
        # The slowest test may have set up a fixture that these share.
        results = [self.slowest, *(self.passes[item] for item in items)]
        seconds = 3 + 4 * sum(result.seconds for result in results)
        return Limits(seconds, 0.3 + 3 * sum(result.cpu_seconds for result in results))

    def first_failure(self, mutant: Any, items: list[Any]) -> tuple[Any, str]:
        """Returns the test that fails with the mutant, and how. Raises at the deadline."""
        if not items:
            return None, ""
        limits = self.limits(items)
        if self.time_left() <= 0:
            raise TimeoutError
        with self.swapper.applied(mutant):
            shortened = limits._replace(seconds=min(limits.seconds, self.time_left()))
            results = self.rerunner.run(items, shortened, stops=True)
        if results and results[-1].outcome == "hung" and self.time_left() <= 0:
            raise TimeoutError
        failures = (pair for pair in zip(items, results) if pair[1].outcome not in PASSING)
        return next(((item, result.outcome) for item, result in failures), (None, ""))

    def unreliable(self, items: list[Any], times: int) -> set[Any]:
        """Returns the tests that are flaky, or that a mutant has left unable to pass."""
        failed: set[Any] = set()
        for number in range(times):
            if number and self.time_left() <= 0:
                break
            results = self.rerunner.run(items, self.limits(items))
            passed = {item for item, result in zip(items, results) if result.outcome == "passed"}
            failed.update(set(items) - passed)
        return failed


class OldTests(Screening):
    """Finds the mutants that the base's forms of the changed tests catch."""

    def mutants_of(self, name: str, returned: dict[int, list[str]]) -> Iterator[dict[str, Any]]:
        try:
            module = SubtleModule(read(self.roots[0] + "/" + name))
        except (OSError, SyntaxError, ValueError, RecursionError):
            return
        for function, owner in _functions(module.tree):
            body = range(function.body[0].lineno, function.end_lineno + 1)
            if not any((name, line) in self.by_line for line in body):
                continue
            decorators = function.decorator_list
            signature = range(function.lineno, max(body[0], function.lineno + 1))
            for kind, node, description, edits in module.all_mutations(function, returned):
                line = function.lineno if kind == "body" else module.line_at(edits[0][0])
                if module.excuse(line, *signature) is not None:
                    continue
                yield {
                    "file": name,
                    "size": len(module.content),
                    "line": line,
                    "description": description,
                    "edits": edits,
                    "kind": kind,
                    "reach": (node.lineno, node.end_lineno),
                    "function": function.name,
                    "owner": owner,
                    "first_line": min(it.lineno for it in [function, *decorators]),
                    "span": (module.line_starts[function.lineno - 1], module.end(function)),
                    "encoding": module.encoding,
                    "is_cached": "cache" in " ".join(map(dotted_name, decorators)),
                }

    def rank(self, mutant: Any, item: Any) -> tuple[bool, int, int]:
        """A test is about the functions that it names, and then about those nearest to it."""
        names = getattr(getattr(getattr(item, "function", None), "__code__", None), "co_names", ())
        is_named = mutant["function"] in names or mutant["function"].strip("_") in item.nodeid
        depths = self.passes[item].reach["depths"]
        depth = depths.get((mutant["file"], mutant["first_line"]), 99)
        return not is_named, depth, KINDS.index(mutant["kind"])

    def choose(self) -> tuple[list[Any], dict[str, list[int]]]:
        """Returns all mutants, and for each test function the numbers of its own, in order."""
        returned: dict[str, dict[int, list[str]]] = {name: {} for name, _ in self.by_line}
        for result in self.passes.values():
            for (name, line), nudges in result.reach["returned"].items():
                returned.setdefault(name, {}).setdefault(line, nudges)
        mutants = [it for name in sorted(returned) for it in self.mutants_of(name, returned[name])]
        ranked: dict[str, list[Any]] = {}
        for number, mutant in enumerate(mutants):
            if self.time_left() <= 0:
                raise TimeoutError
            for function, item in {
                function_of(it.nodeid): it for it in self.reaching(mutant)
            }.items():
                ranked.setdefault(function, []).append((self.rank(mutant, item), number))
        best = {function: sorted(it)[:MUTANTS_PER_FUNCTION] for function, it in ranked.items()}
        return mutants, {function: [number for _, number in it] for function, it in best.items()}

    def in_turns(self, by_function: dict[str, list[int]]) -> list[int]:
        suspects = set(self.options["suspects"])
        turns = [
            (turn // TURNS_OF_A_SUSPECT if function in suspects else turn + 1, number)
            for function, numbers in by_function.items()
            for turn, number in enumerate(numbers)
        ]
        return list(dict.fromkeys(number for _, number in sorted(turns, key=lambda it: it[0])))

    def screen(self, items: list[Any]) -> None:
        seconds = self.time_for_changed_tests()
        self.trace(items, set(self.options["files"]), seconds, wants_calls=True)
        positions = {item: position for position, item in enumerate(items)}
        by_function: dict[str, list[int]] = {}
        caught: dict[int, Any] = {}
        tried: set[int] = set()
        try:
            mutants, by_function = self.choose()
            for number in self.in_turns(by_function):
                reaching = sorted(self.reaching(mutants[number]), key=positions.__getitem__)
                try:
                    item, how = self.first_failure(mutants[number], reaching)
                except (SyntaxError, ValueError):
                    item, how = None, ""
                tried.add(number)
                # A hang would take too long to confirm, and says little about a test.
                if item and how != "hung":
                    caught[number] = (item, how)
        except TimeoutError:
            pass
        catchers = sorted({item for item, _ in caught.values()}, key=positions.__getitem__)
        unreliable = self.unreliable(catchers, CHECKS)
        for number, (item, how) in caught.items():
            if item not in unreliable:
                mutant = {**mutants[number], "caught_by": item.nodeid}
                self.emit(event="caught", mutant={**mutant, "was_asserted": how == "asserted"})

        reasons = {function_of(item.nodeid): "" for item in items}
        for function in reasons:
            if not tried.issuperset(by_function.get(function, ())):
                reasons[function] = "budget"
            elif caught.keys().isdisjoint(by_function.get(function, ())):
                reasons[function] = "budget" if self.time_left() <= 0 else "no-mutant"
        reasons.update((function_of(item.nodeid), "other-process") for item in self.with_gaps)
        for item in items:
            if item in unreliable or item not in self.passes:
                is_late = item not in unreliable and not tried and self.time_left() <= 0
                reasons[function_of(item.nodeid)] = "budget" if is_late else "unreliable"
        self.emit(
            event="screened", tried=len(tried), gaps={k: v or None for k, v in reasons.items()}
        )


class NewTests(Screening):
    """Finds the mutants that the changed tests miss, and whether the other tests do too."""

    def candidates(self, mutant: Any, among: list[Any]) -> list[Any]:
        """Returns the tests that could notice the mutant, the likeliest first."""
        reaching = self.reaching(mutant)
        # Only the first test to call a cached function runs its lines.
        others = among if mutant["is_cached"] and reaching else self.with_gaps
        function, file = function_of(mutant["caught_by"]), mutant["caught_by"].split("::")[0]

        def distance(item: Any) -> tuple[bool, ...]:
            name = item.nodeid
            is_same = function_of(name) == function
            return name != mutant["caught_by"], not is_same, not name.startswith(file)

        found = sorted(reaching, key=distance) + [it for it in others if it in self.passes]
        return list(dict.fromkeys(found))

    def report(self, mutant: Any, missed_by: str, tests: list[Any]) -> None:
        ids = [item.nodeid for item in tests]
        self.emit(event="missed", number=mutant["number"], by=missed_by, tests=ids)

    def screen(self, items: list[Any]) -> None:
        mutants, wanted = self.options["mutants"], set(self.options["changed"])
        files = {mutant["file"] for mutant in mutants}
        changed = [item for item in items if function_of(item.nodeid) in wanted]
        seconds = self.time_for_changed_tests()
        gap = None if self.trace(changed, files, seconds, wants_calls=False) else "budget"
        if self.has_failures and not gap:
            gap = "unreliable"
        catchers: dict[Any, None] = {}
        missed = []
        try:
            for mutant in mutants:
                item, _ = self.first_failure(mutant, self.candidates(mutant, changed))
                if item:
                    catchers[item] = None
                    self.emit(event="noticed", number=mutant["number"])
                else:
                    missed.append(mutant)
                    self.report(mutant, "changed", self.reaching(mutant)[:1])
            others = [item for item in items if function_of(item.nodeid) not in wanted]
            if missed:
                catchers.update(dict.fromkeys(self.try_others(missed, others)))
        except TimeoutError:
            gap = "budget"
        except (SyntaxError, ValueError):
            gap = "unreliable"
        if self.unreliable([item for item in items if item in catchers], 1):
            gap = "unreliable"
        self.emit(event="finished", gap=gap)

    def try_others(self, missed: list[Any], others: list[Any]) -> Iterator[Any]:
        """Yields the tests that catch what the changed tests have missed."""
        self.by_line, self.with_gaps = {}, []
        if not self.trace(others, {it["file"] for it in missed}, self.time_left(), False):
            raise TimeoutError
        misses: Counter[object] = Counter()
        for mutant in missed:
            function = function_of(mutant["caught_by"])
            place = (function, mutant["file"], mutant["first_line"])
            if misses[function] >= MISSES or misses[place] >= MISSES_IN_ONE_PLACE:
                continue
            tests = self.candidates(mutant, others)
            item, _ = self.first_failure(mutant, tests)
            if item:
                self.report(mutant, "only-changed", [])
                yield item
            else:
                misses.update([function, place])
                self.report(mutant, "all", tests)
