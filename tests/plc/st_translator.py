"""Checks the subset of Structured Text that pillgate.st uses, and turns it into Python."""

import re
from dataclasses import dataclass, field

from tests.plc import st_rules as rules
from tests.plc.st_rules import ELEMENTARY, INTEGERS, ArrayType, Expression, RefusedError, require

PRECEDENCE = [("OR",), ("XOR",), ("AND",), ("=", "<>"), ("<", ">", "<=", ">="), ("+", "-"), ("*", "/", "MOD")]
TOKEN = re.compile(r"\w+#\w+|\w+|:=|<>|<=|>=|\.\.|\S")
COMMENT = re.compile(r"\(\*.*?\*\)", re.DOTALL)
NAME = re.compile(r"[A-Za-z](_?[A-Za-z0-9])*")
DURATION = re.compile(r"T#(\d+)(MS|S|M|H)")
MILLISECONDS = {"MS": 1, "S": 1000, "M": 60_000, "H": 3_600_000}
END = "the end of the text"


@dataclass
class Unit:
    """A structure, a function or a function block."""

    category: str
    kinds: dict = field(default_factory=dict)
    initial: dict = field(default_factory=dict)
    sections: dict = field(default_factory=dict)
    python: str = ""
    has_effect: bool = False  # it changes a VAR_IN_OUT

    def named_in(self, *sections):
        return [name for name, section in self.sections.items() if section in sections]


TIMER = Unit(
    "FUNCTION_BLOCK",
    kinds={"IN": "BOOL", "PT": "TIME", "Q": "BOOL", "ET": "TIME"},
    sections={"IN": "VAR_INPUT", "PT": "VAR_INPUT", "Q": "VAR_OUTPUT", "ET": "VAR_OUTPUT"},
)


def translate(source):
    """Every type, function and block, by name. Raises RefusedError at the first fault."""
    translator = Translator(source)
    try:
        return translator.program()
    except RefusedError as error:
        raise RefusedError(f"line {translator.line}: {error}") from None


class Translator:
    def __init__(self, source):
        lines = COMMENT.sub(lambda comment: " " + "\n" * comment[0].count("\n"), source).splitlines()
        tokens = [(token, at) for at, line in enumerate(lines, 1) for token in TOKEN.findall(line)]
        self._tokens = [(END, len(lines)), *reversed(tokens)]
        self._declared = {"TON": TIMER}  # as in matiec, nothing is known before its declaration
        self._unit = None
        self._loop_counters = []
        self.line = 1

    # ---- Tokens ----

    def _peek(self):
        return self._tokens[-1][0]

    def _next(self):
        require(self._peek() != END, "the text ends too soon")
        token, self.line = self._tokens.pop()
        return token

    def _skip(self, *choices):
        return self._next() if self._peek() in choices else None

    def _need(self, *tokens):
        for token in tokens:
            require(self._skip(token), f"expected {token} before {self._peek()}")

    def _list(self, item):
        """What stands between brackets, after the opening one."""
        if self._skip(")"):
            return []
        items = [item()]
        while self._skip(","):
            items.append(item())
        self._need(")")
        return items

    # ---- Declarations ----

    def program(self):
        while self._peek() != END:
            category, name = self._next(), self._new_name()
            require(category in ("TYPE", "FUNCTION", "FUNCTION_BLOCK"), f"unexpected {category}")
            self._declared[name] = self._type() if category == "TYPE" else self._routine(category, name)
            self._need(f"END_{category}")
        return self._declared

    def _new_name(self, siblings=()):
        name = self._next()
        require(NAME.fullmatch(name), f"{name} is not a name")
        taken = rules.RESERVED | {other.upper() for other in (*self._declared, *siblings)}
        require(name.upper() not in taken, f"the name {name} is taken")
        return name

    def _type(self):
        self._need(":")
        if self._skip("STRUCT"):
            declared = self._unit = Unit("STRUCT")
            self._variables("STRUCT", "END_STRUCT")
        else:
            declared = self._array()
        self._need(";")
        return declared

    def _array(self):
        self._need("ARRAY", "[", "0", "..")
        size = int(self._next()) + 1
        self._need("]", "OF")
        return ArrayType(size, self._type_name())

    def _type_name(self):
        name = self._next()
        require(name in ELEMENTARY or name in self._declared, f"{name} is not declared")
        return name

    def _routine(self, category, name):
        unit = self._unit = Unit(category)
        if category == "FUNCTION":
            self._need(":")
            unit.kinds[name] = self._type_name()
        while section := self._skip("VAR", "VAR_INPUT", "VAR_OUTPUT", "VAR_IN_OUT"):
            self._variables(self._skip("RETAIN") or section, "END_VAR")
        unit.python = "\n".join(["def body(v):", *self._block(f"END_{category}")])
        return unit

    def _variables(self, section, end):
        unit = self._unit
        require(self._peek() != end, f"{section} is empty")
        while not self._skip(end):
            names = [self._new_name(unit.kinds)]
            while self._skip(","):
                names.append(self._new_name([*unit.kinds, *names]))
            self._need(":")
            if self._peek() == "ARRAY":
                require(section in ("STRUCT", "VAR"), "a parameter's array type needs a name")
                kind = self._array()
            else:
                kind = self._type_name()
            require(section != "VAR_IN_OUT" or kind not in ELEMENTARY, "a simple VAR_IN_OUT is not supported")
            for name in names:
                unit.kinds[name], unit.sections[name] = kind, section
            if self._skip(":="):
                unit.initial |= dict.fromkeys(names, eval(self._value_of(kind), {}))
            self._need(";")

    # ---- Statements ----

    def _block(self, *ends):
        require(self._peek() not in ends, "a block needs a statement")
        lines = []
        while self._peek() not in ends:
            lines += self._statement()
            self._need(";")
        return [f"    {line}" for line in lines]

    def _statement(self):
        if self._skip("RETURN"):
            return ["return"]
        if self._skip("IF"):
            return self._branches("if")
        if self._skip("WHILE"):
            return self._while()
        if self._skip("FOR"):
            return self._for()
        name = self._next()
        require(name in self._unit.kinds or self._peek() != "(", f"the result of {name} is dropped")
        target = self._variable(name)
        return [self._block_call(target) if self._skip("(") else self._assignment(target)]

    def _assignment(self, target):
        self._need(":=")
        owner = self._declared.get(self._unit.kinds[target.variable])
        is_block = isinstance(owner, Unit) and owner.category == "FUNCTION_BLOCK"
        require(not is_block, "a block's variables are set only by calling it")
        require(target.variable not in self._loop_counters, "a FOR loop's counter is changed within it")
        self._note_change(target)
        return f"{target.python} = {self._value_of(target.kind)}"

    def _note_change(self, target):
        self._unit.has_effect |= target.variable in self._unit.named_in("VAR_IN_OUT")

    def _branches(self, keyword):
        lines = [f"{keyword} {self._value_of('BOOL')}:"]
        self._need("THEN")
        lines += self._block("ELSIF", "ELSE", "END_IF")
        if self._skip("ELSIF"):
            return lines + self._branches("elif")
        if self._skip("ELSE"):
            lines += ["else:", *self._block("END_IF")]
        self._need("END_IF")
        return lines

    def _while(self):
        condition = self._value_of("BOOL")
        self._need("DO")
        body = self._block("END_WHILE")
        self._need("END_WHILE")
        return ["for _ in watchdog():", f"    if not {condition}: break", *body]

    def _for(self):
        counter = self._variable(self._next())
        require(counter.kind in INTEGERS, "a FOR loop counts with an integer")
        self._need(":=")
        first = self._expression().constant
        self._need("TO")
        last = self._expression().constant
        step = self._expression().constant if self._skip("BY") else 1
        reason = "a FOR loop that could run just once is skipped by Beremiz's matiec"
        require(None not in (first, last, step), reason)
        turns = range(first, last + (1 if step > 0 else -1), step)
        require(len(turns) > 1, reason)
        self._need("DO")
        self._loop_counters.append(counter.variable)
        body = self._block("END_FOR")
        self._loop_counters.pop()
        self._need("END_FOR")
        # The two matiecs leave different values in the counter, so none is left here.
        return [f"for {counter.python} in {turns}:", *body, f"del {counter.python}"]

    # ---- Calls ----

    def _block_call(self, instance):
        block = self._declared.get(instance.kind)
        require(isinstance(block, Unit) and block.category == "FUNCTION_BLOCK", "only a block can be called")
        arguments = dict(self._list(self._named_argument))
        return f"call_block('{instance.kind}', {instance.python}, {self._bound(block, arguments)})"

    def _named_argument(self):
        name = self._next()
        self._need(":=")
        return name, self._expression()

    def _function_call(self, name):
        is_named = self._tokens[-2][0] == ":="
        named = dict(self._list(self._named_argument)) if is_named else {}
        values = list(named.values()) if is_named else self._list(self._expression)
        function = self._declared.get(name)
        if not (isinstance(function, Unit) and function.category == "FUNCTION"):
            require(not named or list(named) == rules.PARAMETERS.get(name), f"{name} has other parameters")
            return rules.standard_call(name, values)
        parameters = function.named_in("VAR_IN_OUT", "VAR_INPUT")
        require(len(values) == len(parameters), f"{name} takes {len(parameters)} arguments")
        arguments = named or dict(zip(parameters, values, strict=True))
        python = f"call_function('{name}', {self._bound(function, arguments)})"
        has_effect = function.has_effect or any(value.has_effect for value in values)
        return Expression(python, function.kinds[name], has_effect=has_effect)

    def _bound(self, callee, arguments):
        shared = callee.named_in("VAR_IN_OUT")
        require(set(shared) <= set(arguments), "a VAR_IN_OUT is left out")
        items, variables = [], []
        for name, value in arguments.items():
            require(name in callee.named_in("VAR_IN_OUT", "VAR_INPUT"), f"{name} is not an input")
            rules.check_type(value, callee.kinds[name])
            if name in shared:
                require(value.variable, "a VAR_IN_OUT needs a variable")
                require(not value.is_element, "for an array's element as VAR_IN_OUT, matiec writes invalid C")
                require(value.variable not in variables, "matiec copies each VAR_IN_OUT, so none may overlap")
                variables.append(value.variable)
                if callee.has_effect:
                    self._note_change(value)
            items.append(f"'{name}': {value.python if name in shared else by_value(value)}")
        return f"{{{', '.join(items)}}}"

    # ---- Expressions ----

    def _value_of(self, kind):
        value = self._expression()
        rules.check_type(value, kind)
        return by_value(value)

    def _expression(self, level=0):
        if level == len(PRECEDENCE):
            return self._operand()
        left = self._expression(level + 1)
        while operator := self._skip(*PRECEDENCE[level]):
            left = rules.binary(left, operator, self._expression(level + 1))
        return left

    def _operand(self):
        token = self._next()
        if token in ("NOT", "-"):
            return rules.unary(token, self._operand())
        if token == "(":
            value = self._expression()
            self._need(")")
            return value
        if token in ("TRUE", "FALSE") or token.isdigit() or "#" in token:
            return literal(token)
        return self._function_call(token) if self._skip("(") else self._variable(token)

    def _variable(self, name):
        require(name in self._unit.kinds, f"{name} is not declared")
        python, kind, is_element = f"v.{name}", self._unit.kinds[name], False
        while mark := self._skip(".", "["):
            owner = self._declared.get(kind, kind)
            if mark == ".":
                member = self._next()
                is_public = isinstance(owner, Unit) and member in owner.named_in("STRUCT", "VAR_OUTPUT")
                require(is_public, f"{kind} has no {member}")
                python, kind = f"{python}.{member}", owner.kinds[member]
            else:
                require(isinstance(owner, ArrayType), f"{kind} is not an array")
                python, kind, is_element = f"{python}[{self._index(owner)}]", owner.element, True
        return Expression(python, kind, variable=name, is_element=is_element)

    def _index(self, array):
        index = self._expression()
        self._need("]")
        require(index.kind in INTEGERS, f"an index is an integer, not {index.kind}")
        require(index.constant is None or 0 <= index.constant < array.size, "the index is out of bounds")
        return f"index({index.python})"


def by_value(value):
    is_simple = value.kind in ELEMENTARY or value.kind == rules.LITERAL
    return value.python if is_simple else f"copied({value.python})"


def literal(token):
    if token in ("TRUE", "FALSE"):
        return Expression(token.title(), "BOOL")
    if duration := DURATION.fullmatch(token):
        return Expression(f"duration({int(duration[1]) * MILLISECONDS[duration[2]]})", "TIME")
    prefix, _, digits = token.rpartition("#")
    require(prefix in ("", "16", *rules.RANGES), f"{token} is not supported")
    value = rules.number(int(digits, 16 if prefix == "16" else 10))
    if prefix not in rules.RANGES:
        return value
    rules.check_type(value, prefix)
    return Expression(value.python, prefix, constant=value.constant)
