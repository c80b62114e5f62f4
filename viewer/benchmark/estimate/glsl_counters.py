"""Rewrites a shader so that it counts its own arithmetic and its accesses to each resource while it runs.

The counts are those of the source, along the branches that each invocation takes. They include what a compiler would
remove or hoist, and exclude the idle lanes of a divergent branch. GLSL's overloading finds each value's width, so no
type inference is needed here.
"""

import re
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

COUNTER_BINDING = 15  # of the storage buffer that receives the counts
BUCKET_COUNT = 64  # each counter is divided among image rows, since a sum of a whole image can exceed 32 bits
MAX_COUNTER_COUNT = 64
INVOCATIONS_INDEX = 0
OPERATIONS_INDEX = 1
FIRST_ACCESS_INDEX = 2

# By precedence, lowest first, with the operations per component. An addition to a product is fused into it.
_OPERATOR_COSTS = (
    {"|": 1},
    {"^": 1},
    {"&": 1},
    {"==": 1, "!=": 1},
    {"<": 1, ">": 1, "<=": 1, ">=": 1},
    {"<<": 1, ">>": 1},
    {"+": 1, "-": 1},
    {"*": 1, "/": 2, "%": 2},
)
_BINARY_OPERATORS = {operator for level in _OPERATOR_COSTS for operator in level}
_COMPOUND_ASSIGNMENTS = {"+=", "-=", "*=", "/=", "|=", "&=", "^=", "<<=", ">>="}
_SEPARATORS = {";", ",", "=", "?", ":", "&&", "||", "{", "}", "return", "else", "do", "case"} | _COMPOUND_ASSIGNMENTS
# Operations per component of the result. Special functions run at a quarter of the rate. Others, like abs, are free.
_FUNCTION_COSTS = {
    name: cost
    for cost, names in {
        1: "min max floor ceil round trunc fract step fma equal notEqual lessThan lessThanEqual greaterThan "
        "greaterThanEqual isnan isinf dFdx dFdy",
        2: "clamp mix sign cross",
        3: "normalize fwidth",
        4: "sqrt inversesqrt exp2 log2 sin cos mod",
        5: "exp log",
        6: "smoothstep",
        9: "pow tan",
        20: "asin acos atan",
    }.items()
    for name in names.split()
}
_REDUCTION_COSTS = {"dot": 1, "length": 2, "distance": 3}  # per component of the first argument
_READ_FUNCTION = re.compile(r"texelFetch\w*|texture(?!Size|Query|Samples)\w*|imageLoad")
_WRITE_FUNCTION = re.compile(r"imageStore|imageAtomic\w+")
_TOKEN = re.compile(
    r"^[ \t]*#.*|[\d.]+[eE][-+]?\d+|\w+(?:\.\w*)*|<<=|>>=|<<|>>|\+\+|--|&&|\|\||[-+*/|&^<>=!]=|\S", re.M
)
_OPAQUE_DECLARATION = re.compile(r"binding = (\d+)\) (?:\w+ )?uniform [iu]?(sampler|image)(\w+) (\w+);")
_BUFFER_DECLARATION = re.compile(r"binding = (\d+)\) (?:\w+ )?buffer \w+ \{[^}]*?(\w+) (\w+)\[\];")
_VECTOR_WIDTHS = {
    f"{prefix}vec{width}" if width > 1 else scalar: width
    for scalar, prefix in (("float", ""), ("int", "i"), ("uint", "u"), ("bool", "b"))
    for width in range(1, 5)
}
_STRUCT_BYTES = 32  # assumed for a buffer's elements that are neither scalars nor vectors


class ResourceKind(Enum):
    SAMPLER = auto()
    IMAGE = auto()
    BUFFER = auto()


class Access(NamedTuple):
    """What one counter counts."""

    name: str  # in GLSL
    kind: ResourceKind
    unit: int
    dimensions: str = ""  # of a sampler or an image, such as "2DArray"
    is_write: bool = False  # a buffer's reads and writes share one counter
    element_bytes: int = 0  # of a buffer


class InstrumentedShader(NamedTuple):
    source: str
    accesses: list[Access]  # counted from FIRST_ACCESS_INDEX on


@dataclass
class _Group:
    """Bracketed tokens."""

    opening: str
    items: list["_Item"]


_Item = str | _Group


def instrument_shader(source: str, is_fragment_shader: bool) -> InstrumentedShader:
    """`source` is a compute or fragment shader from `Program`, with its binding points assigned."""
    source = re.sub(r"//[^\n]*|/\*.*?\*/|\\\n", "", source, flags=re.DOTALL)
    accesses = _list_accesses(source)
    version, _, body = source.partition("\n")
    extensions = "\n".join(re.findall(r"^#extension.*", body, re.MULTILINE))
    body = _Rewriter(body, accesses).rewrite_items(_parse_groups(re.sub(r"(?m)^#extension.*", "", body)))
    body = re.sub(r"\bdiscard ;", "{ flush_counters(); discard; }", re.sub(r"\bmain\b", "run_counted_main", body))
    row = "uint(gl_FragCoord.y)" if is_fragment_shader else "gl_WorkGroupID.y"
    prelude = _build_prelude(FIRST_ACCESS_INDEX + len(accesses), row)
    main = "void main() { for (int n = 0; n < counters.length(); n++) counters[n] = 0u; run_counted_main(); flush_counters(); }"  # noqa: E501
    return InstrumentedShader("\n".join([version, extensions, prelude, body, main]), accesses)


def _list_accesses(source: str) -> list[Access]:
    accesses = []
    for unit, kind, dimensions, name in _OPAQUE_DECLARATION.findall(source):
        accesses.append(Access(name, ResourceKind[kind.upper()], int(unit), dimensions))
        if kind == "image":
            accesses.append(accesses[-1]._replace(is_write=True))
    for unit, element_type, name in _BUFFER_DECLARATION.findall(source):
        element_bytes = 4 * _VECTOR_WIDTHS.get(element_type, 0) or _STRUCT_BYTES
        accesses.append(Access(name, ResourceKind.BUFFER, int(unit), element_bytes=element_bytes))
    return list({(access.name, access.is_write): access for access in accesses}.values())


def _build_prelude(counter_count: int, row_expression: str) -> str:
    assert counter_count <= MAX_COUNTER_COUNT
    lines = [
        f"layout(std430, binding = {COUNTER_BINDING}) buffer CounterTotals {{ uint counter_totals[]; }};",
        f"uint counters[{counter_count}];",
        "int argument_counter_index;",  # of the resource that was last passed to one of the shader's own functions
        "void flush_counters() {",
        f"counters[{INVOCATIONS_INDEX}] = 1u;",
        f"uint start = {row_expression} % {BUCKET_COUNT}u * {MAX_COUNTER_COUNT}u;",
        *(
            f"if (counters[{index}] > 0u) atomicAdd(counter_totals[start + {index}u], counters[{index}]);"
            for index in range(counter_count)
        ),
        "}",
    ]
    # By type: the component count, and the further multiply-adds of a product that has it as a factor.
    types = {name: (width, 0) for name, width in _VECTOR_WIDTHS.items()}
    types |= {
        f"mat{columns}x{rows}": (columns * rows, (columns - 1) * rows) for columns in (2, 3, 4) for rows in (2, 3, 4)
    }
    operations = f"counters[{OPERATIONS_INDEX}]"
    for name, (width, factor_cost) in types.items():
        lines += [
            f"{name} count_operations(int cost, {name} x) {{ {operations} += uint(cost * {width}); return x; }}",
            f"{name} count_factor({name} x) {{ {operations} += {factor_cost}u; return x; }}",
            f"{name} count_access(int index, {name} x) {{ counters[index]++; return x; }}",
        ]
    return "\n".join(lines)


def _parse_groups(text: str) -> list[_Item]:
    """Braces stay plain tokens, since the branches of an `#if` need not balance them."""
    stack = [_Group("", [])]
    for token in _TOKEN.findall(text):
        if token in ("(", "["):
            stack[-1].items.append(group := _Group(token, []))
            stack.append(group)
        elif token in (")", "]"):
            stack.pop()
        else:
            stack[-1].items.append(token.strip())
    return stack[0].items


def _join_items(items: list[_Item]) -> str:
    return " ".join(item if isinstance(item, str) else _enclose_text(item, _join_items(item.items)) for item in items)


def _enclose_text(group: _Group, text: str) -> str:
    return f"({text})" if group.opening == "(" else f"[{text}]"


def _is_constant(items: list[_Item]) -> bool:
    """By the shaders' convention, the names of constants are in upper case."""
    uses = re.findall(r"(?<![\w.])([A-Za-z_]\w*)( \()?", _join_items(items))
    return all(
        name in _VECTOR_WIDTHS or name in _FUNCTION_COSTS or (name.isupper() and not call) for name, call in uses
    )


def _find_root_operator(items: list[_Item]) -> tuple[int, str, int] | None:
    """Returns the index, symbol and cost of the binary operator that is evaluated last."""
    for level in _OPERATOR_COSTS:
        for index in range(len(items) - 2, 0, -1):
            item = items[index]
            previous = items[index - 1]
            is_unary = isinstance(previous, str) and previous in _BINARY_OPERATORS
            if isinstance(item, str) and item in level and not is_unary:
                return index, item, level[item]
    return None


def _is_product(items: list[_Item]) -> bool:
    root = _find_root_operator(items)
    return root is not None and root[1] == "*" and not _is_constant(items)


class _Rewriter:
    def __init__(self, source: str, accesses: list[Access]) -> None:
        self._counter_indices = {
            (access.name, access.is_write): index for index, access in enumerate(accesses, FIRST_ACCESS_INDEX)
        }
        self._buffer_names = {access.name for access in accesses if access.kind is ResourceKind.BUFFER}
        self._own_function_names = set(re.findall(r"^(?:\w+|#define) (\w+)\(", source, re.MULTILINE))

    def rewrite_items(self, items: list[_Item]) -> str:
        """Rewrites each expression between separators, keywords and directives."""
        parts: list[str] = []
        expression: list[_Item] = []
        separator = ""
        for item in [*items, ""]:
            if expression[:1] == ["const"] and item not in (";", ""):  # its initialiser must stay constant
                expression.append(item)
            elif isinstance(item, _Group) and expression in (["if"], ["while"], ["switch"], ["for"]):
                # A loop's header is not counted, since compilers unroll the shaders' short loops.
                header = _join_items(item.items) if expression == ["for"] else self.rewrite_items(item.items)
                parts.append(f"{expression[0]} ({header})")
                expression = []
                separator = ""
            elif isinstance(item, str) and (item in _SEPARATORS or item[:1] in ("", "#")):
                text = self._rewrite_expression(expression)
                if separator in _COMPOUND_ASSIGNMENTS and not (separator in ("+=", "-=") and _is_product(expression)):
                    text = f"count_operations(1, {text})"
                parts += [text, self._rewrite_directive(item) if item.startswith("#") else item]
                expression = []
                separator = item
            else:
                expression.append(item)
        return " ".join(filter(None, parts))

    def _rewrite_directive(self, directive: str) -> str:
        if macro := re.fullmatch(r"(#define \w+\([^)]*\))(.*)", directive):
            directive = f"{macro[1]} {self.rewrite_items(_parse_groups(macro[2]))}"
        return f"\n{directive}\n"

    def _rewrite_expression(self, items: list[_Item]) -> str:
        if items[:1] == ["const"] or _is_constant(items):
            return _join_items(items)
        if not (root := _find_root_operator(items)):
            return self._rewrite_operand(items)
        index, operator, cost = root
        operands = items[:index], items[index + 1 :]
        left, right = map(self._rewrite_expression, operands)
        if operator == "*":
            left, right = (f"count_factor({text})" for text in (left, right))
        elif operator in "+-" and any(map(_is_product, operands)):
            cost = 0
        return f"count_operations({cost}, {left} {operator} {right})"

    def _rewrite_operand(self, items: list[_Item]) -> str:
        parts: list[str] = []
        for previous, item in zip(["", *items], items, strict=False):
            name = previous if isinstance(previous, str) else ""
            if isinstance(item, str):
                parts.append(item)
            elif item.opening == "(" and name.isidentifier():
                parts[-1] = self._rewrite_call(name, item.items)
            elif name in self._buffer_names and item.items:
                parts.append(f"[count_access({self._counter_indices[name, False]}, {self.rewrite_items(item.items)})]")
            else:
                parts.append(_enclose_text(item, self.rewrite_items(item.items)))
        return " ".join(parts)

    def _rewrite_call(self, name: str, items: list[_Item]) -> str:
        comma_indices = [index for index, item in enumerate(items) if item == ","]
        arguments = [
            self.rewrite_items(items[start + 1 : stop])
            for start, stop in zip([-1, *comma_indices], [*comma_indices, len(items)], strict=True)
        ]
        is_write = bool(_WRITE_FUNCTION.fullmatch(name))
        if is_write or _READ_FUNCTION.fullmatch(name):
            counter_index = self._counter_indices.get((arguments[0], is_write), "argument_counter_index")
            arguments[1] = f"count_access({counter_index}, {arguments[1]})"
        elif name in _REDUCTION_COSTS:
            arguments[0] = f"count_operations({_REDUCTION_COSTS[name]}, {arguments[0]})"
        call = f"{name}({', '.join(arguments)})"
        if name in self._own_function_names:
            for argument in arguments:
                if (argument, False) in self._counter_indices:
                    return f"(argument_counter_index = {self._counter_indices[argument, False]}, {call})"
        elif name in _FUNCTION_COSTS:
            return f"count_operations({_FUNCTION_COSTS[name]}, {call})"
        return call
