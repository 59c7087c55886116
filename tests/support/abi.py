"""The binary interface that the public headers declare, as lines of text, and a check of such lines.

    function NAME TYPE              callback NAME TYPE              value NAME VALUE
    size STRUCT BYTES               field STRUCT NAME OFFSET TYPE

This records a release's interface:

    PYTHONPATH=tests build/venv/bin/python -m support.abi > tests/data/release-1/abi.txt
"""

import json
import re
import subprocess
import tempfile
from pathlib import Path

from support.paths import ROOT

INCLUDE = ROOT / "include"

# These count or name what a release has, so a later one may raise them.
MAY_CHANGE = {"EAD_CAPABILITIES", "EAD_VERSION", "EAD_NUMERICS", "EAD_GRAMMAR", "EAD_RECORD_FORMAT"}

ASSERTIONS = {
    "function": (2, "__builtin_types_compatible_p(__typeof__({0}), {1})"),
    "callback": (2, "__builtin_types_compatible_p({0}, {1})"),
    "value": (2, "__builtin_constant_p({0}) ? {0} == {1} : 0"),  # this form may compare floats
    "limit": (2, "{0} >= {1}"),  # a program that keeps within an old limit keeps within a higher one
    "size": (2, "sizeof({0}) == {1}"),
    "field": (4, "offsetof({0}, {1}) == {2} && HAS_TYPE((({0} *)0)->{1}, {3})"),
}


def _with_headers(include, code=""):
    return "".join(f"#include <eadem/{path.name}>\n" for path in sorted(include.glob("eadem/*.h"))) + code


def _clang(include, code, *flags, check=True):
    command = ["clang", "-std=c11", f"-I{include}", *flags, "-x", "c", "-"]
    source = _with_headers(include, code)
    return subprocess.run(command, input=source, capture_output=True, text=True, check=check, timeout=120)


def _declarations(include):
    return json.loads(_clang(include, "", "-fsyntax-only", "-Xclang", "-ast-dump=json").stdout)["inner"]


def _type(node):
    return node["type"]["qualType"].replace("_Bool", "bool")


def _members(node, kind):
    return [member for member in node.get("inner", []) if member["kind"] == kind]


def functions(include):
    """Each declared function's type by its name, whether or not it is marked for export."""
    return {node["name"]: _type(node) for node in _declarations(include) if node["kind"] == "FunctionDecl"}


def structs(include):
    """Each struct's fields, with their types."""
    nodes = _declarations(include)
    aliases = {
        part["ownedTagDecl"]["id"]: node["name"]
        for node in nodes
        for part in _members(node, "ElaboratedType")
        if "ownedTagDecl" in part
    }
    found = {
        node.get("name") or aliases.get(node["id"], ""): {
            field["name"]: _type(field) for field in _members(node, "FieldDecl")
        }
        for node in nodes
        if node["kind"] == "RecordDecl" and node.get("completeDefinition")
    }
    return {name: fields for name, fields in found.items() if name.startswith("ead_")}


def describe(include):
    """The lines for these headers. A program prints them, since only the compiler knows the numbers."""
    lines = [(f"function {name} {kind}", "") for name, kind in functions(include).items()]
    for node in _declarations(include):
        if node["kind"] == "TypedefDecl" and _members(node, "FunctionProtoType"):
            lines.append((f"callback {node['name']} {_type(node)}", ""))
        for constant in _members(node, "EnumConstantDecl"):
            lines.append((f"value {constant['name']} %d", f", {constant['name']}"))
    macros = re.findall(r"^#define (EAD_(?!API )\w+) (.+)", _clang(include, "", "-E", "-dM").stdout, re.M)
    lines += [(f"value {name} {value}", "") for name, value in sorted(macros)]
    for name, fields in structs(include).items():
        lines.append((f"size {name} %zu", f", sizeof({name})"))
        fields.pop("reserved", None)  # new fields take its words
        lines += [(f"field {name} {f} %zu {kind}", f", offsetof({name}, {f})") for f, kind in fields.items()]

    calls = [f'printf("{text}\\n"{number});' for text, number in lines if text.split()[1] not in MAY_CHANGE]
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "describe"
        _clang(include, "#include <stdio.h>\nint main(void) {" + "\n".join(calls) + "}", "-o", program)
        return subprocess.check_output([program], text=True).splitlines()


def broken(lines, include):
    """Those of `lines` that are not true of these headers. The compiler judges, so no spelling matters."""
    code = "#define HAS_TYPE(x, T) __builtin_types_compatible_p(__typeof__(x), T)\n#line 1\n"
    for line in lines:
        kind, rest = line.split(" ", 1)
        n_words, condition = ASSERTIONS["limit" if line.startswith("value EAD_MAX_") else kind]
        code += f'_Static_assert({condition.format(*rest.split(" ", n_words - 1))}, "");\n'
    done = _clang(include, code, "-fsyntax-only", "-ferror-limit=0", check=False)
    numbers = sorted({int(n) for n in re.findall(r"^<stdin>:(\d+):\d+: error", done.stderr, re.M)})
    assert numbers or done.returncode == 0, done.stderr
    return [lines[number - 1] for number in numbers]


if __name__ == "__main__":
    print(*describe(INCLUDE), sep="\n")
