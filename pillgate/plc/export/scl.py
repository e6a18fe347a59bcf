"""Structured Text as an external source file of Siemens' TIA Portal, for the S7-1200 and S7-1500."""

from collections.abc import Iterator, Sequence

from pillgate.plc.export.source import StType, StUnit, StVariable, parameters_of, rewrite

STANDARD_PARAMETERS = {"SHL": ["IN", "N"], "SHR": ["IN", "N"], "LIMIT": ["MN", "IN", "MX"]}
SECTION_ORDER = ["VAR_INPUT", "VAR_OUTPUT", "VAR_IN_OUT", "VAR RETAIN", "VAR"]
# Without this, a block retains all of its variables or none.
OPTIMISED = "{ S7_Optimized_Access := 'TRUE' }"
TIMER = "{InstructionName := 'TON_TIME'; LibVersion := '1.0'} : TON_TIME"


def to_scl(units: Sequence[StUnit], notice: str) -> str:
    writer = _SclWriter(units)
    # A Siemens data type is always a structure, so each array type is spelt out where it is used.
    parts = ["\n".join(writer.lines(unit)) for unit in units if unit.sections]
    return "\n\n".join([f"// {notice}", *parts]) + "\n"


class _SclWriter:
    def __init__(self, units: Sequence[StUnit]) -> None:
        self._units = {unit.name: unit for unit in units}
        self._parameters = STANDARD_PARAMETERS | parameters_of(units)

    def lines(self, unit: StUnit) -> Iterator[str]:
        result = f" : {self._kind(unit.kind)}" if unit.kind else ""
        yield f'{unit.category} "{unit.name}"{result}'
        if unit.category == "TYPE":
            yield from ("VERSION : 0.1", "   STRUCT", *map(self._declare, unit.variables()), "   END_STRUCT;")
        else:
            yield from (OPTIMISED, "VERSION : 0.1")
            for section in SECTION_ORDER:
                if variables := unit.variables(section):
                    is_temporary = section == "VAR" and unit.category == "FUNCTION"
                    yield f"   {'VAR_TEMP' if is_temporary else section}"
                    yield from (*map(self._declare, variables), "   END_VAR")
            yield "BEGIN"
            if unit.comment:
                yield f"// {unit.comment}"
            yield self._code(unit)
        yield f"END_{unit.category}"

    def _declare(self, variable: StVariable) -> str:
        kind = TIMER if variable.kind.element == "TON" else f": {self._kind(variable.kind)}"
        initial = f" := {variable.initial}" if variable.initial else ""
        comment = f"   // {variable.comment}" if variable.comment else ""
        return f"      {variable.name} {kind}{initial};{comment}"

    def _kind(self, kind: StType) -> str:
        if kind.bounds:
            return f"ARRAY[{'..'.join(kind.bounds)}] OF {self._kind(StType(kind.element))}"
        if unit := self._units.get(kind.element):
            return self._kind(unit.kind) if unit.kind else f'"{unit.name}"'
        return kind.element

    def _code(self, unit: StUnit) -> str:
        own = {unit.name, *(variable.name for variable in unit.variables())}

        def spell(name: str) -> str:
            if name in own:
                return f"#{name}"
            return f'"{name}"' if name in self._units else name

        return rewrite(unit.code, self._parameters, spell)
