"""Runs the subset of Structured Text that pillgate.st uses, by turning it into Python.

It checks the program's logic, with wrapping integers and checked indices. It is no vendor's compiler,
and does not check the types within an expression.
"""

import re
from copy import deepcopy
from dataclasses import dataclass, field

INTEGERS = {
    "INT": (-(2**15), 2**16),
    "UINT": (0, 2**16),
    "WORD": (0, 2**16),
    "DINT": (-(2**31), 2**32),
    "UDINT": (0, 2**32),
    "TIME": (0, 2**32),
}
PRECEDENCE = [("OR",), ("XOR",), ("AND",), ("=", "<>"), ("<", ">", "<=", ">="), ("+", "-"), ("*", "/", "MOD")]
OPERATORS = {"OR": "|", "XOR": "^", "AND": "&", "=": "==", "<>": "!=", "/": "//", "MOD": "%"}
TOKEN = re.compile(r"\w+#\w+|\w+|:=|<>|<=|>=|\.\.|\S")


def fitted(kind, value):
    if kind == "BOOL":
        assert isinstance(value, bool)
        return value
    if kind not in INTEGERS:
        return deepcopy(value)
    least, span = INTEGERS[kind]
    return (value - least) % span + least


class Array(list):
    kind = None

    def __setitem__(self, index, value):
        super().__setitem__(index, fitted(self.kind, value))


class Variables:
    def __setattr__(self, name, value):
        self.__dict__[name] = fitted(self.kinds[name], value)


@dataclass
class Unit:
    """A structure, a function or a function block."""

    kinds: dict = field(default_factory=dict)
    initial: dict = field(default_factory=dict)
    sections: dict = field(default_factory=dict)
    body: object = None

    def named_in(self, *sections):
        return [name for name, section in self.sections.items() if section in sections]


class Translator:
    def __init__(self, source):
        self._tokens = TOKEN.findall(re.sub(r"\(\*.*?\*\)", " ", source, flags=re.DOTALL))[::-1]

    def _skip(self, *choices):
        return self._tokens.pop() if self._tokens and self._tokens[-1] in choices else None

    def _need(self, *tokens):
        for token in tokens:
            assert self._skip(token), (token, self._tokens[:-8:-1])

    def units(self):
        while opener := self._skip("TYPE", "FUNCTION", "FUNCTION_BLOCK"):
            name, unit = self._tokens.pop(), Unit()
            if self._skip(":") and opener == "FUNCTION":
                unit.kinds[name] = self._tokens.pop()
            while section := self._skip("STRUCT", "VAR", "VAR_INPUT", "VAR_OUTPUT", "VAR_IN_OUT"):
                self._declarations(unit, self._skip("RETAIN") or section)
            unit.body = "\n".join(["def body(v):", *self._block(f"END_{opener}")])
            self._need(f"END_{opener}")
            yield name, unit
        assert not self._tokens

    def _declarations(self, unit, section):
        while not self._skip("END_VAR", "END_STRUCT"):
            name = self._tokens.pop()
            self._need(":")
            assert name.lower() not in map(str.lower, unit.kinds), f"{name} is declared twice"
            unit.kinds[name], unit.sections[name] = self._kind(), section
            if self._skip(":="):
                unit.initial[name] = eval(self._expression())
            self._need(";")

    def _kind(self):
        if not self._skip("ARRAY"):
            return self._tokens.pop()
        self._need("[", "0", "..")
        size = int(self._tokens.pop()) + 1
        self._need("]", "OF")
        return size, self._tokens.pop()

    def _block(self, *ends):
        lines = ["pass"]
        while self._tokens[-1] not in ends:
            lines += self._statement()
            self._need(";")
        return [f"    {line}" for line in lines]

    def _statement(self):
        if self._skip("RETURN"):
            return ["return"]
        if self._skip("IF"):
            return self._branches("if")
        if self._skip("FOR"):
            head = f"for {self._variable()} in "
            first, last = self._after(":="), self._after("TO")
            step = self._expression() if self._skip("BY") else "1"
            self._need("DO")
            body = self._block("END_FOR")
            self._need("END_FOR")
            return [f"{head}range({first}, {last} + (1 if {step} > 0 else -1), {step}):", *body]
        target = self._variable()
        if self._skip("("):
            arguments = self._list(lambda: f"{self._tokens.pop()}={self._after(':=')}")
            return [f"invoke({target}, {arguments})"]
        return [f"{target} = {self._after(':=')}"]

    def _branches(self, keyword):
        lines = [f"{keyword} {self._expression()}:"]
        self._need("THEN")
        lines += self._block("ELSIF", "ELSE", "END_IF")
        if self._skip("ELSIF"):
            return lines + self._branches("elif")
        if self._skip("ELSE"):
            lines += ["else:", *self._block("END_IF")]
        self._need("END_IF")
        return lines

    def _after(self, token):
        self._need(token)
        return self._expression()

    def _list(self, item):
        items = []
        while not self._skip(")"):
            items.append(item())
            self._skip(",")
        return ", ".join(items)

    def _expression(self, level=0):
        if level == len(PRECEDENCE):
            return self._operand()
        left = self._expression(level + 1)
        while operator := self._skip(*PRECEDENCE[level]):
            left = f"({left} {OPERATORS.get(operator, operator)} {self._expression(level + 1)})"
        return left

    def _operand(self):
        if sign := self._skip("NOT", "-"):
            return f"({sign.lower()} {self._operand()})"
        if self._skip("("):
            return f"({self._list(self._expression)})"
        if truth := self._skip("TRUE", "FALSE"):
            return truth.title()
        if self._tokens[-1].isdigit() or "#" in self._tokens[-1]:
            prefix, _, digits = self._tokens.pop().rpartition("#")
            if prefix == "T":
                return str(int(digits.removesuffix("H")) * 3_600_000)
            return str(int(digits, 16 if prefix == "16" else 10))
        if self._tokens[-2] == "(":
            name, _ = self._tokens.pop(), self._tokens.pop()
            return f"{name}({self._list(self._expression)})"
        return self._variable()

    def _variable(self):
        path = f"v.{self._tokens.pop()}"
        while mark := self._skip(".", "["):
            if mark == ".":
                path += f".{self._tokens.pop()}"
            else:
                path += f"[index({self._expression()})]"
                self._need("]")
        return path


def index(value):
    assert value >= 0  # Python would count from the end
    return value


class Runtime:
    def __init__(self, source):
        self.now_ms = 0
        self._units = dict(Translator(source).units())
        names = {
            "invoke": self.invoke,
            "index": index,
            "SHL": lambda word, by: word << by & 0xFFFF,
            "SHR": lambda word, by: word >> by,
            "LIMIT": lambda least, value, most: max(least, min(value, most)),
        }
        for name, before, after in re.findall(r"\b(([A-Z]+)_TO_([A-Z]+))\(", source):
            names[name] = lambda value, before=before, after=after: fitted(after, fitted(before, value))
        for name, unit in self._units.items():
            exec(unit.body, names)
            unit.body = names.pop("body")
            names[name] = lambda *arguments, name=name: self._call(name, arguments)
        timer = {"IN": "BOOL", "PT": "TIME", "ET": "TIME", "running": "BOOL", "since": "TIME"}
        self._units["TON"] = Unit(timer, sections=dict.fromkeys(["IN", "PT"], "VAR_INPUT"), body=self._timer)

    def new(self, kind):
        if kind == "BOOL" or kind in INTEGERS:
            return fitted(kind, False)
        if isinstance(kind, tuple):
            array = Array(self.new(kind[1]) for _ in range(kind[0]))
            array.kind = kind[1]
            return array
        unit, variables = self._units[kind], Variables()
        own = {name: one for name, one in unit.kinds.items() if unit.sections.get(name) != "VAR_IN_OUT"}
        vars(variables).update({name: self.new(one) for name, one in own.items()}, **unit.initial)
        vars(variables).update(kinds=unit.kinds, unit=kind)
        return variables

    def restarted(self, block):
        """The block after a power cut."""
        reborn = self.new(block.unit)
        for name in self._units[block.unit].named_in("RETAIN"):
            setattr(reborn, name, getattr(block, name))
        return reborn

    def invoke(self, block, **arguments):
        unit = self._units[block.unit]
        for name, value in arguments.items():
            if unit.sections[name] == "VAR_IN_OUT":
                vars(block)[name] = value
            else:
                assert unit.sections[name] == "VAR_INPUT"
                setattr(block, name, value)
        unit.body(block)

    def _call(self, name, arguments):
        variables, parameters = self.new(name), self._units[name].named_in("VAR_IN_OUT", "VAR_INPUT")
        self.invoke(variables, **dict(zip(parameters, arguments, strict=True)))
        return getattr(variables, name)

    def _timer(self, timer):
        if not (timer.IN and timer.running):
            timer.running, timer.since = timer.IN, self.now_ms
        timer.ET = min(fitted("TIME", self.now_ms - timer.since), timer.PT)
