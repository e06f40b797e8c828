"""The references have every public name, and the links of the README and the docs lead somewhere."""

import ast
import importlib
import inspect
import pkgutil
import re
from collections import Counter, defaultdict
from functools import cache
from pathlib import Path

import pytest

import stridewise

ROOT = Path(__file__).resolve().parents[2]
PAGES = ["README.md", *sorted(f"docs/{each.name}" for each in (ROOT / "docs").glob("*.md"))]

# The C++ reference leaves these namespaces to a page of their own.
PAGE_OF_NAMESPACE = {
    "args": "pytorch",
    "dlpack": "interop",
    "jit": "jit",
    "nccl": "distributed",
    "python": "interop",
    "torch": "pytorch",
}
MODULES = [each.name for each in pkgutil.iter_modules(stridewise.__path__, "stridewise.") if "._" not in each.name]


def prose(path):
    return re.sub(r"^```.*?^```", "", path.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)


def names_in(text):
    """Those in code spans. A parameter does not count, or `min=None` would pass for the function `min`."""
    spans = (re.sub(r"[(,]\s*\w+(?=\s*[=,)])", " ", each) for each in re.findall("`([^`]+)`", text))
    return set(re.findall(r"\w+", " ".join(spans)))


def without(pattern, text, instead=" "):
    """It also removes nested matches, from the inside out."""
    count = 1
    while count:
        text, count = re.subn(pattern, instead, text)
    return text


# Python


def loaded(module, name):
    try:
        return getattr(module, name)
    except ImportError:
        return None


def exported(module):
    """Its `__all__`, or else the functions and the classes that it makes itself."""
    imports = [each for each in ast.walk(ast.parse(inspect.getsource(module))) if isinstance(each, ast.alias)]
    if hasattr(module, "__all__"):
        # What needs an optional package stays out of `__all__`, and is declared by `import name as name`.
        lazy = [each.name for each in imports if each.name == each.asname]
        return {name: loaded(module, name) for name in (*module.__all__, *lazy)}
    imported = {each.asname or each.name for each in imports}
    own = {name: each for name, each in vars(module).items() if not name.startswith("_") and name not in imported}
    return {name: each for name, each in own.items() if callable(each)}


def members(kind):
    """With those of the package's own bases and subclasses: `sw.op` returns a subclass of `Operator`."""
    related = [each for each in (*kind.__mro__, *kind.__subclasses__()) if each.__module__.startswith("stridewise")]
    names = {name for each in related for name in (*vars(each), *inspect.get_annotations(each))}
    return {name for name in names if not name.startswith("_")}


def python_section(module):
    """A submodule's names count only under a heading that names it, and the package's under any other."""
    sections = re.split(r"^(?=#+ )", prose(ROOT / "docs/python_reference.md"), flags=re.MULTILINE)
    owners = [[each for each in MODULES if f"`{each}`" in section.partition("\n")[0]] for section in sections]
    return "".join(text for text, own in zip(sections, owners, strict=True) if module in (own or ["stridewise"]))


@pytest.mark.parametrize("module", ["stridewise", *MODULES])
def test_the_python_reference_has_every_name(module):
    text = python_section(module)
    names = exported(importlib.import_module(module))
    assert names
    assert {name for name, each in names.items() if not inspect.ismodule(each)} - names_in(text) == set()
    words = set(re.findall(r"\w+", " ".join(re.findall("`([^`]+)`", text))))  # a field may stand as a parameter
    classes = {name: each for name, each in names.items() if inspect.isclass(each)}
    assert {f"{name}.{member}" for name, each in classes.items() for member in members(each) - words} == set()


# C++

NOT_CODE = r"""//[^\n]*|/\*.*?\*/|R"\(.*?\)"|"(?:\\.|[^"\\\n])*"|(?<!\w)'(?:\\.|[^'\\])+'|^[ \t]*\#(?:\\\n|[^\n])*"""


def declared_name(head):
    """Of a declaration up to its body or its end. Operators and specialisations of others' templates have none."""
    head = without(r"\([^()]*\)", head, "@")
    if re.search(r"\b(operator|static_assert)\b", head):
        return None
    head = without(r"<[^<>]*>", head.replace("->", " "))
    head = re.sub(r"\b(template|STRIDEWISE_\w+|decltype@|alignas@)|\[\[.*?\]\]", " ", head)
    found = re.search(r"\b(?:struct|class|enum(?: class)?) ([\w:]+)|(\w+)\s*(?:[@=]|$)", head.strip())
    return found and (found[1] or found[2])


def declarations(text):
    """Each name that a header declares at the level of a namespace, with the path of that namespace."""
    code = re.sub(NOT_CODE, " ", text, flags=re.DOTALL | re.MULTILINE)
    scopes, head, depth = [], "", 0
    for token in re.split(r"([(){};])", code):
        path = tuple(part for each in scopes for part in each.split("::"))
        opened = re.search(r"\bnamespace\s+([\w:]+)\s*$", head) if token == "{" and depth == 0 else None
        is_in_body = depth > head.count("(") - head.count(")")
        if opened:
            scopes.append(opened[1])
            head = ""
        elif token == "}" and depth == 0:
            scopes.pop()
            head = ""
        elif depth == 0 and (token == ";" or (token == "{" and "=" not in without(r"\([^()]*\)|<[^<>]*>", head))):
            yield path, declared_name(head)
            head, depth = "", int(token == "{")
        else:
            depth += (token in ("(", "{")) - (token in (")", "}"))
            head += "" if is_in_body or token == "{" else token
            # The math functions come from macros, whose first argument is the name.
            if depth == 0 and (macro := re.match(r"\s*STRIDEWISE_DETAIL_\w+\((\w*)", head)):
                yield path, macro[1]
                head = ""
    assert not scopes and depth == 0


@cache
def public_cpp_names():
    names = defaultdict(set)
    for header in (ROOT / "include/stridewise").rglob("*.*"):
        for path, name in declarations(header.read_text("utf-8")):
            if name and path[:1] == ("stridewise",) and "detail" not in path:
                names["::".join(path[1:])].add(name)
    return names


def test_the_headers_are_read_rightly():
    header = """
        #define STRIDEWISE_DETAIL_RULE(name) \\
          void name() {}
        namespace stridewise {
        namespace detail { struct hidden { void member(); }; }
        STRIDEWISE_DETAIL_RULE(from_macro, f(x))
        template <class T = decltype(0)> struct type : base<T> { int member = '}'; };  // void comment();
        template <class T> using alias = std::vector<T>;
        enum class choice : int { first };
        inline constexpr auto value = one<int>{} + other{};
        inline constexpr detail::tag braced{};
        template <class T> STRIDEWISE_FN decltype(auto) function(T x = {}) { return inner("{"); }
        inline bool operator==(a, b) { return true; }
        }
        namespace stridewise::ops { using detail::brought; }
    """
    found = defaultdict(list)
    for path, name in declarations(header):
        found[path[-1]] += [name] if name else []
    assert found == {
        "detail": ["hidden"],
        "stridewise": ["from_macro", "type", "alias", "choice", "value", "braced", "function"],
        "ops": ["brought"],
    }
    assert {"elementwise", "view", "sum", "exp", "dtype"} <= public_cpp_names()[""]


@pytest.mark.parametrize("namespace", sorted(public_cpp_names()), ids=lambda each: each or "stridewise")
def test_the_cpp_reference_has_every_name(namespace):
    page = PAGE_OF_NAMESPACE.get(namespace, "reference")
    assert not namespace or namespace in names_in(prose(ROOT / "docs/reference.md"))
    assert public_cpp_names()[namespace] - names_in(prose(ROOT / f"docs/{page}.md")) == set(), f"not in {page}.md"


# Links


def anchors(path):
    """As GitHub makes them. A heading that repeats gets a number."""
    made = Counter()
    for heading in re.findall(r"^#+ (.*)", prose(path), re.MULTILINE):
        words = re.sub(r"\]\([^)]*\)", "", heading).strip().lower()
        made[re.sub(r"[^\w -]", "", words).replace(" ", "-")] += 1
    return {f"{name}-{k}" if k else name for name, count in made.items() for k in range(count)}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    path, broken = ROOT / page, []
    for link in re.findall(r"\]\(([^)\s]+)[^)]*\)", re.sub("`[^`]+`", "", prose(path))):
        if not re.match(r"\w+:", link):
            file, _, anchor = link.partition("#")
            target = path.parent / file if file else path
            if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors(target)):
                broken.append(link)
    assert broken == []
