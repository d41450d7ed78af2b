"""Names and amounts, made short enough to read."""

import re
from functools import lru_cache

_NAMESPACE = re.compile(r"(?:\(anonymous namespace\)|\{anonymous\}|\b\w++)::")
_INSTANCE = re.compile(r"_\d+\Z")
_MANGLED = re.compile(r"_ZN?L?(?=\d)")
_ENABLE_IF = re.compile(r"\Astd::enable_if<.*?>::type ")
_WRAPPER = re.compile(r"elementwise_kernel|^(?:reduce_kernel|Kernel2?|kernel|device_kernel|multi_tensor_apply_kernel)$")
_TELLING_ARGUMENT = re.compile(
    r"\w*Functor\w*|\w+_kernel\w*|\w+KernelImpl\b|\w+Ops\b|\w+_functor\b|launch_\w+|cutlass\w+|Flash\w+|[Gg]em[mv]\w+"
)
_WHOLE_WORDS = re.compile(r".*(?:[^\W_](?=[\W_])|[a-z\d](?=[A-Z]))", re.DOTALL)
_UNTELLING_ARGUMENT = re.compile(r"gpu_kernel|^(?:[AB]Unary|Binary|Unary)Functor$|elementwise_kernel")


@lru_cache(maxsize=4096)
def short_kernel_name(name: str) -> str:
    """Without return type, namespaces, templates and parameters; a generic wrapper keeps what it wraps."""
    if name.startswith(("Memcpy", "Memset")):
        return name
    plain = _NAMESPACE.sub("", _ENABLE_IF.sub("", _demangled(name[:2000]).removeprefix("void ")))
    base, rest = re.split(r"[<(]|$", plain, maxsplit=1)
    if not _WRAPPER.search(base):
        return base.removesuffix(".kd") or name
    base = re.sub(r"^(?:vectorized_|unrolled_)|_kernel\w*$", "", base)
    wrapped = next((a for a in _TELLING_ARGUMENT.findall(rest) if not _UNTELLING_ARGUMENT.search(a)), None)
    return wrapped if wrapped and wrapped.startswith("cutlass") else f"{base}<{wrapped}>" if wrapped else base


def _demangled(name: str) -> str:
    """The function's own name from an Itanium-mangled one, which is the last of the length-prefixed words."""
    if not (prefix := _MANGLED.match(name)):
        return name
    rest = name[prefix.end() :]
    word = name
    while length := re.match(r"\d{1,4}", rest):
        stop = length.end() + int(length[0])
        word = rest[length.end() : stop]
        rest = rest[stop:]
    return word


def format_time(microseconds: float) -> str:
    size = abs(microseconds)
    if size >= 999_950:
        return f"{microseconds / 1e6:,.2f} s"
    if size >= 999.5:
        return f"{microseconds / 1e3:.{1 if size >= 9995 else 2}f} ms"
    return f"{microseconds:z.{0 if size >= 99.95 or not size else 1}f} µs"


def format_ns(nanoseconds: float) -> str:
    return format_time(nanoseconds / 1000)


def format_share(part: float, whole: float) -> str:
    """Never rounds some to none, nor most to all."""
    share = 100 * part / whole if whole else 0
    if 0 < share < 0.1:
        return "<0.1%"
    return ">99.9%" if 99.9 < share < 100 else f"{share:z.{0 if share in (0, 100) else 1}f}%"


def format_change(percent: float) -> str:
    """Such as `+2.5%` or `-40.0%`. What rounds to nothing has no sign."""
    return f"{percent:+,.1f}%" if round(percent, 1) else "0.0%"


def plural(noun: str) -> str:
    if re.search(r"[^aeiou]y\Z", noun):
        return f"{noun[:-1]}ies"
    return f"{noun}es" if noun.endswith(("ch", "sh", "s", "x")) else f"{noun}s"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun if count == 1 else plural(noun)}"


def cut_at_word(text: str, length: int) -> str:
    """At most `length` characters, ending in … if any were cut. The words of `snake_case` and `CamelCase` count."""
    if len(text) <= length:
        return text
    words = _WHOLE_WORDS.match(text, 0, length)
    return (words[0] if words and words.end() >= length // 2 else text[: length - 1]) + "…"


def module_class(path: object) -> str:
    """`Linear` for `Net_0/Linear_3`; empty for a missing module."""
    return _INSTANCE.sub("", path.rpartition("/")[2]) if isinstance(path, str) else ""
