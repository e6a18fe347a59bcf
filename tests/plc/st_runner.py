"""Runs the subset of Structured Text that pillgate.st uses, where there is no real compiler.

What matiec refuses or miscompiles is refused before anything runs. What is undefined on a PLC, such as
a bad index or a signed overflow, raises when it happens. A TIME never becomes a number.
"""

from functools import cache
from types import SimpleNamespace

from tests.plc.st_rules import ELEMENTARY, RANGES, SIGNED, ArrayType
from tests.plc.st_translator import Unit, translate

NS_PER_MS = 1_000_000
LONGEST_TIME_NS = (2**31 - 1) * NS_PER_MS  # a TIME may be as small as 32 bits of milliseconds, with a sign
MOST_TURNS = 100_000


def wrapped(kind, value):
    values = RANGES[kind]
    return (value - values.start) % len(values) + values.start


def result(kind, value):
    """Only unsigned arithmetic may wrap."""
    if kind == "TIME":
        if not 0 <= value <= LONGEST_TIME_NS:
            raise OverflowError(f"not every PLC's TIME holds {value} ns")
        return value
    if kind in SIGNED and value not in RANGES[kind]:
        raise OverflowError(f"{value} does not fit {kind}")
    return wrapped(kind, value)


def quotient(dividend, divisor):
    """Rounds towards zero, where Python would round down."""
    size = abs(dividend) // abs(divisor)
    return size if (dividend < 0) == (divisor < 0) else -size


def index(value):
    if value < 0:  # Python would count from the end
        raise IndexError(value)
    return value


def shift(places):
    if places not in range(16):
        raise OverflowError(f"a WORD is shifted by {places}")
    return places


def watchdog():
    yield from range(MOST_TURNS)
    raise TimeoutError("a WHILE loop does not end")


def copied(value):
    if isinstance(value, list):
        return [copied(element) for element in value]
    if isinstance(value, SimpleNamespace):
        return SimpleNamespace(**{name: copied(member) for name, member in vars(value).items()})
    return value


LIBRARY = {
    "wrapped": wrapped,
    "result": result,
    "quotient": quotient,
    "remainder": lambda dividend, divisor: dividend - divisor * quotient(dividend, divisor),
    "index": index,
    "watchdog": watchdog,
    "copied": copied,
    "SHL": lambda word, places: word << shift(places) & 0xFFFF,
    "SHR": lambda word, places: word >> shift(places),
    "LIMIT": lambda least, value, most: max(least, min(value, most)),
}
translate_once = cache(translate)


class Runtime:
    def __init__(self, source, *, exact_literals=False):
        """By default a literal that is not whole seconds is a nanosecond short, as T#1MS is in matiec."""
        self.now_ms = 0
        self._exact_literals = exact_literals
        self._declared = translate_once(source)
        self._bodies = {"TON": self._timer}
        names = {
            **LIBRARY,
            "duration": self._duration,
            "call_block": self._run,
            "call_function": self._call_function,
        }
        for name, unit in self._declared.items():
            if isinstance(unit, Unit) and unit.python:
                exec(unit.python, names)
                self._bodies[name] = names.pop("body")

    def new(self, kind):
        if kind in ELEMENTARY:
            return False if kind == "BOOL" else 0
        declared = self._declared.get(kind, kind)
        if isinstance(declared, ArrayType):
            return [self.new(declared.element) for _ in range(declared.size)]
        own = (name for name in declared.kinds if declared.sections.get(name) != "VAR_IN_OUT")
        values = {name: self.new(declared.kinds[name]) for name in own}
        return SimpleNamespace(**values | declared.initial, _type=kind)

    def restarted(self, block):
        """The block after a power cut."""
        reborn = self.new(block._type)
        for name in self._declared[block._type].named_in("RETAIN"):
            setattr(reborn, name, getattr(block, name))
        return reborn

    def invoke(self, block, **arguments):
        """One scan of a block, as the PLC's main program would call it."""
        unit = self._declared[block._type]
        for name, value in arguments.items():
            assert name in unit.named_in("VAR_IN_OUT", "VAR_INPUT"), f"{name} is not an input"
            if unit.kinds[name] in RANGES:
                arguments[name] = wrapped(unit.kinds[name], value)
        self._run(block._type, block, arguments)

    def _run(self, name, variables, arguments):
        vars(variables).update(arguments)
        self._bodies[name](variables)

    def _call_function(self, name, arguments):
        variables = self.new(name)
        for own in name, *self._declared[name].named_in("VAR"):
            if self._declared[name].kinds[own] in ELEMENTARY:
                delattr(variables, own)  # in Siemens' SCL it holds whatever was there
        self._run(name, variables, arguments)
        return getattr(variables, name)

    def _duration(self, ms):
        is_short = ms % 1000 != 0 and not self._exact_literals
        return result("TIME", ms * NS_PER_MS - is_short)

    def _timer(self, timer):
        now_ns = round(self.now_ms * NS_PER_MS)
        if not (timer.IN and getattr(timer, "is_running", False)):
            timer.is_running, timer.started_ns = timer.IN, now_ns
        timer.ET = min(now_ns - timer.started_ns, timer.PT)
        timer.Q = timer.IN and timer.ET == timer.PT
