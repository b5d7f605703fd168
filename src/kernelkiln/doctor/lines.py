"""Read the line around a match: who speaks in it, what it says without its prefixes, and whose package it is."""

from __future__ import annotations

import re
from enum import Enum
from functools import cached_property

# How far a line, and the traceback above it, are followed from a match.
REACH_BEFORE, REACH_AFTER = 8192, 2048

_LONGEST_QUOTE = 400
_LEVEL_REACH = 400

_LEVEL = re.compile(
    rb"(?P<warning>(?<!NCCL )\bWARN(?:ING)?\b|[a-z]Warning: |\bwarning ?[:\[]|\bWarning:|\[W[ 0-9]|\bW[0-9]{4} [0-9]"
    rb"|\[warn(?:ing)?\]|level=warn)"
    rb"|(?P<information>\b(?:INFO|DEBUG)\b)"
    rb"|(?P<error>\b(?:ERROR|CRITICAL|FATAL)\b|NCCL WARN|Traceback \(|\bE[A-Z0-9][0-9]{4}: )"
)
_JSON_WARNING = re.compile(rb'"(?:level|levelname|severity)": ?"warn', re.IGNORECASE)
_RAISED = re.compile(rb"(?:Error|Exception|\berror|\bfatal) *:")
_FATAL = re.compile(rb"\bfatal(?: error)? *:")
_REQUEST_TEXT = re.compile(rb"(?:\bprompt|\boutput|Generated text|[\"'](?:prompt|content)[\"'])(?:: ?|=)[\"']")
_REQUEST_END = re.compile(rb"[\"'], (?:params|prompt_token_ids|output_token_ids)\b|[\"']\}")
_FIRST_PERSON = re.compile(rb"(?:^|[ (])(?:I|[Ww]e|[Mm]y|[Oo]ur)[ ']")

_JSON_START = re.compile(r'^.*?"(?:log|msg|message|MESSAGE|textPayload|line|text|exc_info)": ?"')
_JSON_END = re.compile(r'"(?:, ?"[\w.@-]+": ?.*|\}+,?)$')
_PREFIX = re.compile(
    r"""(?:\s|>\ |[0-9]{4}-[0-9-]{5}[T\ -][0-9:.,]+(?:Z|[+-][0-9:]{4,5})?   # quotation, timestamp
    |std(?:out|err)\ [FP]\ |\#[0-9]+\ [0-9.]+\ |[\w.-]+\ +\|\               # CRI, BuildKit, Compose
    |\([^()]*pid=[^()]*\)|\[[^\[\]]*[0-9/][^\[\]]*\]:?\ |\[rank[0-9]+\]:    # process, pod, source line
    |\ufffd?\[[0-9;]+m                                                      # a colour code that lost its escape
    |(?:ERROR|WARNING|INFO|CRITICAL)\ (?:[0-9-]{5}\ [0-9:.]+\ )?(?:\w+\.py:[0-9]+\]\ )?)*""",
    re.VERBOSE,
)

_REMEDY = re.compile(rb" remedy: ([^\n\r\v]{1,400})")
_ADVICE_LINES = 6
_ADVICE = re.compile(
    rb"(?<![\w'/-])(?:Please|Try|Consider|Disable|Enable|Set|Unset|Use|Pass|Run|Install|Reinstall|Upgrade|Reduce|Lower"
    rb"|Increase|Decrease|Make sure|To (?:fix|avoid|resolve|allow)|You (?:can|may|should|need to))"
    rb" (?:[^.]|\.(?=\S)){8,300}"
)
# What is said after every error of its kind, whatever the cause.
_NO_ADVICE = re.compile(rb"(?i)LAUNCH_BLOCKING|CUDA_DSA|TORCHDYNAMO|TORCH_LOGS|(?:report|open|file) (?:an? |this)")
_ANOTHER_MESSAGE = re.compile(rb'Traceback \(|File \\?"|[a-z](?:Error|Exception|Warning): |\b(?:INFO|WARNING|DEBUG)\b')
_FRAME = re.compile(rb'File "([^"\n]{1,400})", line')
_LIBRARY = re.compile(rb"(/[^\s:'\"]{1,400}\.so)[.0-9]*: (?:undefined symbol|symbol |version )")
_INSTALLED = re.compile(r".*-packages/(?:nvidia/)?([A-Za-z]\w*)")
_CHECKOUT = re.compile(r".*/(vllm_ascend|vllm|lmcache|flashinfer|sglang|torch_npu|triton)/")
# For a traceback that was pasted without its frames.
_CALLS = {b"lmc_ops.": "lmcache", b"torch.ops._C.": "vllm", b"torch.ops._moe_C.": "vllm", b"import vllm._": "vllm"}
# They stand between a caller and its kernels, and are seldom the owner.
_GO_BETWEENS = re.compile(r"/torch/(?:_ops|nn/modules/module|utils/_contextlib|_library/\w+|autograd/function)\.py")


class Speaker(Enum):
    ERROR = "error"
    # A warning, or less: the program went on.
    WARNING = "warning"
    PERSON = "person"
    # A prompt or a completion, which may quote any error.
    REQUEST = "request"


class Line:
    """The line of `text` that holds the bytes from `start` to `end`."""

    def __init__(self, text: bytes, start: int, end: int) -> None:
        self._text, self._match, self._match_end = text, start, end
        self._floor, self._ceiling = max(0, start - REACH_BEFORE), min(len(text), end + REACH_AFTER)
        self._record = max(self._floor, text.rfind(b"\n", self._floor, start) + 1)
        self.start = max(self._record, *(text.rfind(mark, self._record, start) + 1 for mark in (b"\r", b"\v")))
        self._record_end = self._next(b"\n", self._ceiling)
        self.end = min(self._next(mark, self._record_end) for mark in (b"\r", b"\v"))

    def _next(self, mark: bytes, limit: int) -> int:
        found = self._text.find(mark, self._match_end, limit)
        return limit if found < 0 else found

    @property
    def close_by(self) -> tuple[int, int]:
        """The line, or of a very long one the part around the match."""
        return max(self.start, self._match - _LEVEL_REACH), min(self.end, self._match_end + _LEVEL_REACH)

    @property
    def surroundings(self) -> tuple[int, int]:
        return self._floor, self._ceiling

    @cached_property
    def speaker(self) -> Speaker:
        text, (start, _) = self._text, self.close_by
        openings = list(_REQUEST_TEXT.finditer(text, self._record, self._match))
        if openings and not _REQUEST_END.search(text, openings[-1].end(), self._match):
            return Speaker.REQUEST
        levels = list(_LEVEL.finditer(text, start, self._match_end))
        if not levels:
            if _JSON_WARNING.search(text, self._record, self._record_end):
                return Speaker.WARNING
            return Speaker.PERSON if _FIRST_PERSON.search(text[start : self._match]) else Speaker.ERROR
        last = levels[-1]
        # A supervisor may log all that its child prints as information, and a compiler's streams run together.
        after = last.end(), self._match_end
        is_relayed = (last.lastgroup == "information" and _RAISED.search(text, *after)) or _FATAL.search(text, *after)
        return Speaker.ERROR if last.lastgroup == "error" or is_relayed else Speaker.WARNING

    @property
    def quote(self) -> str:
        start, end = self.close_by
        before, rest = (self._text[a:b].decode(errors="replace") for a, b in ((start, self._match), (self._match, end)))
        if b'{"' in self._text[self._record : self._match]:
            before, rest = _JSON_START.sub("", before), _JSON_END.sub("", rest)
        prefix = _PREFIX.match(before)
        before = before[prefix.end() if prefix else 0 :][-_LONGEST_QUOTE // 2 :]
        return re.sub(r"\s*[\n\r\v]\s*", " ", before + rest)[:_LONGEST_QUOTE].strip()

    @property
    def remedy(self) -> str | None:
        """The one that follows an error of kiln's own."""
        if not (match := _REMEDY.search(self._text, self._match_end, self._ceiling)):
            return None
        return _JSON_END.sub("", match[1].decode(errors="replace")).strip()

    @property
    def advice(self) -> str | None:
        """A sentence of the same message that tells its reader what to do."""
        # A collector's record ends in its own fields, after the escaped newline.
        lines = re.split(rb"\v\"[^\n]*\n|\r?\n|[\r\v]", self._text[self._match_end : self._ceiling])[:_ADVICE_LINES]
        for number, line in enumerate(lines):
            if number and _ANOTHER_MESSAGE.search(line):
                break
            for match in _ADVICE.finditer(line):
                if not _NO_ADVICE.search(match[0]):
                    return _JSON_END.sub("", match[0].decode(errors="replace")).strip(" .")
        return None

    @property
    def package(self) -> str | None:
        """The owner of the library that the line names, or else of the last frame above it."""
        if library := _LIBRARY.search(self._text, *self.close_by):
            return _owner(library[1].decode(errors="replace"))
        top = max(self._floor, self._text.rfind(b"Traceback (", self._floor, self._match))
        frames = [path.decode(errors="replace") for path in _FRAME.findall(self._text, top, self._match)]
        owners = (_owner(path) for path in reversed(frames) if not _GO_BETWEENS.search(path))
        calls = (name for call, name in _CALLS.items() if self._text.find(call, top, self._match) >= 0)
        return next(filter(None, owners), None) or next(calls, None)


def _owner(path: str) -> str | None:
    match = _INSTALLED.match(re.sub(r"torch/lib/\.\./\.\./", "", path)) or _CHECKOUT.match(path)
    return match[1].replace("_", "-") if match else None
