"""Respells Python 2 so that Python 3 can parse it. Every token stays on its line."""

import ast
import codecs
import re
from functools import cache
from typing import Any

from fissix import pygram, pytree
from fissix.pgen2 import driver, parse, token, tokenize

from framework.compat.python2.text import as_text

RUNTIME = "__python2__"
_NEW_KEYWORDS = ("async", "await", "nonlocal")
_PRINT_FUNCTION = re.compile(r"^from\s+__future__\s+import\s+(\([^)]*|(.|\\\n)*)\bprint_function\b", re.MULTILINE)
_STRING = re.compile(r"([a-zA-Z]*)('''|\"\"\"|'|\")(.*)\2", re.DOTALL)
_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{2}|[0-7]{1,3}|.)", re.DOTALL)
_KNOWN_ESCAPES = "\n\\'\"abfnrtv"
Node = Any


@cache
def _driver(print_is_a_function: bool) -> Any:
    grammar = (pygram.python_grammar_no_print_statement if print_is_a_function else pygram.python_grammar).copy()
    del grammar.keywords["nonlocal"]
    return driver.Driver(grammar, convert=pytree.convert)


def parsed(source: str, filename: str) -> Node:
    """The tree of Python 2 source, or a SyntaxError at its line."""
    try:
        return _driver(bool(_PRINT_FUNCTION.search(source))).parse_string(source + "\n")
    except parse.ParseError as error:
        line, column = error.context[1]
    except tokenize.TokenError as error:
        line, column = error.args[1]
    except IndentationError as error:
        error.filename = filename
        raise
    lines = source.split("\n")
    line = min(line, len(lines))
    raise SyntaxError("invalid syntax for Python 2", (filename, line, column + 1, lines[line - 1]))


class Respelling:
    """`text` is the source in Python 3's grammar.

    Python 3 takes only a name as a parameter, or after `except ... as`. There the text has a new name, and `targets`
    has what its value must be assigned to.
    """

    def __init__(self, source: str, filename: str, encoding: str = "utf-8") -> None:
        self.targets: dict[str, str] = {}
        self._encoding = encoding
        tree = parsed(source, filename)
        imports = (node for node in tree.pre_order() if node.type == pygram.python_symbols.import_from)
        futures = (node for node in imports if getattr(node.children[1], "value", None) == "__future__")
        self.futures = {leaf.value for node in futures for leaf in node.leaves()}
        self.text = self._spell(tree)

    def _spell(self, node: Node) -> str:
        if isinstance(node, pytree.Leaf):
            return node.prefix.expandtabs(8) + self._token(node)
        parts = [self._spell(child) for child in node.children]
        rule = getattr(self, f"_{pytree.type_repr(node.type)}", None)
        return "".join(parts) if rule is None else rule(node, parts)

    def _token(self, leaf: Node) -> str:
        value: str = leaf.value
        if leaf.type == token.STRING:
            return self._string(value)
        if leaf.type == token.NUMBER:
            return re.sub(r"^0(?=\d+$)", "0o", value.rstrip("lL"))
        if leaf.type == token.INDENT:
            return value.expandtabs(8)
        if leaf.type == token.NAME and value in _NEW_KEYWORDS:
            return value + "_"
        return "!=" if value == "<>" else value

    def _string(self, literal: str) -> str:
        match = _STRING.fullmatch(literal)
        assert match is not None
        prefix, quote, body = match[1].lower(), match[2], match[3]
        if "\\" not in body and body.isascii():
            return ("b" if "b" in prefix else "") + quote + body + quote
        is_unicode = "u" in prefix or ("unicode_literals" in self.futures and "b" not in prefix)
        value: str | bytes
        if is_unicode and "r" in prefix:
            value = codecs.decode(body.encode("raw_unicode_escape"), "raw_unicode_escape")
        elif is_unicode:
            value = ast.literal_eval(quote + _without_false_escapes(body, _KNOWN_ESCAPES + "uUN") + quote)
        else:
            escaped = body.replace("\\", "\\\\") if "r" in prefix else _without_false_escapes(body, _KNOWN_ESCAPES)
            data = codecs.escape_decode(escaped.encode(self._encoding, "surrogateescape"))[0]
            value = data if "b" in prefix else as_text(data)
        spelt = ascii(value)
        return spelt[:-1] + "\\\n" * body.count("\n") + spelt[-1]

    def _print_stmt(self, node: Node, parts: list[str]) -> str:
        indent, rest = parts[0].removesuffix("print"), parts[1:]
        stream = "None"
        if _is(node.children[1], ">>"):
            stream, rest = parts[2], parts[4:]
        ends_line = not _is(node.children[-1], ",")
        return f"{indent}{RUNTIME}.print_statement({stream}, {ends_line}, {''.join(rest)})"

    def _simple_stmt(self, node: Node, parts: list[str]) -> str:
        """A bare `print` is a token, and no node of its own."""
        for position, child in enumerate(node.children):
            if _is(child, "print") and "print_function" not in self.futures:
                parts[position] = f"{parts[position].removesuffix('print')}{RUNTIME}.print_statement(None, True)"
        return "".join(parts)

    def _exec_stmt(self, node: Node, parts: list[str]) -> str:
        code = node.children[1]
        if len(parts) == 2 and code.type == pygram.python_symbols.atom and _is(code.children[0], "("):
            return "".join(parts)
        return f"{parts[0]}({','.join(parts[1::2])})"

    def _raise_stmt(self, node: Node, parts: list[str]) -> str:
        if len(parts) == 2 or not _is(node.children[2], ","):
            return "".join(parts)
        return f"{parts[0]} {RUNTIME}.exception({''.join(parts[1:])})"

    def _except_clause(self, node: Node, parts: list[str]) -> str:
        if len(parts) < 4:
            return "".join(parts)
        name = self._stand_in(parts[3])
        return f"{parts[0]}{parts[1]}{parts[2][: -len(node.children[2].value)]} as {name}" + "\\\n" * parts[3].count(
            "\n"
        )

    def _tfpdef(self, node: Node, parts: list[str]) -> str:
        if node.parent.type in _NESTED_PARAMETERS:
            return "".join(parts)
        spelt = "".join(parts)
        return " " + self._stand_in(spelt) + "\\\n" * spelt.count("\n")

    _vfpdef = _tfpdef

    def _stand_in(self, target: str) -> str:
        name = f"__value_{len(self.targets)}__"
        self.targets[name] = f"({target}\n)"
        return name

    def _atom(self, node: Node, parts: list[str]) -> str:
        if _is(node.children[0], "`"):
            return f"{parts[0][:-1]} repr(({parts[1]}{parts[2][:-1]}))"
        is_mixed = len({part.lstrip().startswith("b") for part in parts}) > 1
        if is_mixed and node.children[0].type == token.STRING:
            return "".join(re.sub(r"^(\s*)b", r"\1", part) for part in parts)
        return "".join(parts)

    def _testlist_safe(self, node: Node, parts: list[str]) -> str:
        """`[x for x in 1, 2]`. In a call, what follows the comma is the next argument."""
        clause = node.parent
        while clause.type in (pygram.python_symbols.comp_for, pygram.python_symbols.comp_if):
            clause = clause.parent
        return f" ({''.join(parts)})" if clause.type == pygram.python_symbols.listmaker else "".join(parts)


_NESTED_PARAMETERS = [getattr(pygram.python_symbols, name) for name in ("tfpdef", "tfplist", "vfpdef", "vfplist")]


def _is(node: Node, value: str) -> bool:
    return isinstance(node, pytree.Leaf) and node.value == value


def _without_false_escapes(body: str, known: str) -> str:
    """Double each backslash that starts no escape, which Python 3 would warn of or read as one."""
    return _ESCAPE.sub(lambda m: m[0] if len(m[1]) > 1 or m[1] in known or m[1] in "01234567" else "\\" + m[0], body)
