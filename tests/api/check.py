"""Holds the public API against listing.txt, from which no release may drop a line.

    cargo doc --no-deps --all-features
    cargo doc --no-deps -p warpweft-candle
    python3 tests/api/check.py [--add]

A line is a feature, an environment variable, a declaration from rustdoc's pages, or a Python signature.
A type that cannot grow without a break, such as an exhaustive enum, is one line with all its members.
"""

import argparse
import ast
import html
import os
import re
from collections.abc import Iterator
from pathlib import Path

import tomllib

ROOT = Path(__file__).resolve().parents[2]
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
LISTING = Path(__file__).with_name("listing.txt")

PAGE = re.compile(r"(struct|enum|trait|fn|type|constant|macro)\.(\w+)\.html")
DECLARATION = re.compile(r'<pre class="rust item-decl">(.*?)</pre>', re.DOTALL)
# Group 1 is the kind of member, and group 2 its declaration.
MEMBER = re.compile(
    r'id="(impl|method|tymethod|variant|structfield|associatedconstant|associatedtype)[-.][^"]*"'
    r'.*?<(?:h[34] class="code-header"|code)>(.*?)</(?:h[34]|code)>',
    re.DOTALL,
)
# Whether the other automatic traits hold depends on the compiler and on dependencies.
UNPROMISED = re.compile(r" (!\w+|Freeze|Unpin|UnsafeUnpin|\w*UnwindSafe|StructuralPartialEq) for ")


def text(markup: str) -> str:
    """A declaration on one line, however rustdoc wrapped it."""
    markup = re.sub(r'<summary.*?</summary>|<a href="#" class="tooltip".*?</a>', "", markup)
    plain = html.unescape(re.sub(r"<[^>]*>", "", markup.replace("<div", " <div")))
    plain = " ".join(re.sub(r"// .*", "", plain).split())
    return re.sub(r",? \)", ")", plain.replace("( ", "(")).removesuffix(",")


def item(name: str, kind: str, page: str) -> Iterator[str]:
    page = page.split('id="blanket-implementations"')[0].split('id="aliased-type"')[0]
    found = DECLARATION.search(page)
    if not found:
        return
    declaration = text(found[1]).replace("]pub ", "] pub ")
    if kind == "trait" or "#[non_exhaustive] pub" in declaration or "private fields" in declaration:
        declaration = re.split(r" ?[{(]", declaration)[0]
    yield f"{name}: {declaration}"
    members = [(member, text(markup)) for member, markup in MEMBER.findall(page[found.end() :])]
    if kind == "trait":
        yield f"{name}: requires {'; '.join(line for member, line in members if member == 'tymethod')}"
    owner = name
    for member, line in members:
        if member == "impl":
            is_of_trait = " for " in line
            owner = "" if is_of_trait else f"{name}: {line}"
            if is_of_trait and not UNPROMISED.search(line):
                yield f"{name}: {line}"
        elif owner and member != "tymethod":
            yield f"{owner}: {line}"


def library(crate: str) -> Iterator[str]:
    pages = TARGET / "doc" / crate
    yield from map(text, re.findall(r"<code>(pub use .*?)</code>", (pages / "index.html").read_text()))
    for path in pages.rglob("*.html"):
        if match := PAGE.fullmatch(path.name):
            name = "::".join([*path.parent.relative_to(pages).parts, match[2]])
            yield from item(name, match[1], path.read_text())


def features(folder: str) -> Iterator[str]:
    table = tomllib.loads((ROOT / folder / "Cargo.toml").read_text())["features"]
    yield from (f"feature {name}" for name in table)
    yield from (f"feature {name} is on by default" for name in table.get("default", []))


def signatures(owner: str, node: ast.stmt) -> Iterator[str]:
    if isinstance(node, ast.FunctionDef) and not node.name.startswith("_"):
        yield f"{owner}.{node.name}({ast.unparse(node.args)}) -> {node.returns and ast.unparse(node.returns)}"
    elif isinstance(node, ast.AnnAssign):
        yield f"{owner}.{ast.unparse(node)}"
    elif isinstance(node, ast.ClassDef):
        yield f"{owner}.{node.name}({', '.join(map(ast.unparse, node.bases))})"
        for member in node.body:
            yield from signatures(f"{owner}.{node.name}", member)


def python() -> Iterator[str]:
    """The names in each public module's `__all__`, which it defines itself or imports from a neighbour."""
    package = ROOT / "bindings/python/python/warpweft"
    for path in [package / "__init__.py", *package.glob("[a-z]*.py")]:
        module, body = f"warpweft.{path.stem}".removesuffix(".__init__"), ast.parse(path.read_text()).body
        yield module
        lists = [
            node.value for node in body if isinstance(node, ast.Assign) and "__all__" in ast.unparse(node)
        ]
        exported = {name for names in lists for name in ast.literal_eval(names)}
        definitions = {getattr(node, "name", ""): node for node in body}
        for imported in (node for node in body if isinstance(node, ast.ImportFrom) and node.level == 1):
            for source in package.glob(f"{imported.module}.py*"):
                theirs = {getattr(node, "name", ""): node for node in ast.parse(source.read_text()).body}
                definitions |= {
                    alias.name: theirs[alias.name] for alias in imported.names if alias.name in theirs
                }
        for name in exported:
            yield from signatures(module, definitions[name])


def variables() -> Iterator[str]:
    for path in [*ROOT.glob("src/**/*.rs"), *ROOT.glob("backends/**/*.rs")]:
        # Unit tests are not built into the library, so what they read is no promise.
        if "tests" in path.relative_to(ROOT).with_suffix("").parts:
            continue
        yield from (f"variable {name}" for name in re.findall(r'"(WARPWEFT_[A-Z_]+)"', path.read_text()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--add", action="store_true", help="add what is new to the listing")
    add = parser.parse_args().add

    promised, found = (
        set(LISTING.read_text().splitlines()),
        {*library("warpweft"), *features("."), *variables()},
    )
    found |= {f"candle: {line}" for line in [*library("warpweft_candle"), *features("bindings/candle")]}
    found |= {f"python: {line}" for line in python()}
    if add:
        promised |= found
        LISTING.write_text("".join(f"{line}\n" for line in sorted(promised)))
    faults = [f"removed or changed: {line}" for line in sorted(promised - found)]
    faults += [f"new, and not yet listed by --add: {line}" for line in sorted(found - promised)]
    if faults:
        raise SystemExit("\n".join(faults))
    print(f"all {len(promised)} lines of the API's listing hold")


if __name__ == "__main__":
    main()
