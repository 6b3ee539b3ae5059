"""Model ids taken apart: platform decoration in front, snapshot marks behind."""

import re

from otelcost.core.memo import Memo

_REGION = re.compile(r"(?:global|us-gov|us|eu|apac|jp|au|ca|in)\.(?=[a-z][a-z0-9]*\.)")
_BEDROCK_VENDOR = re.compile(r"[a-z][a-z0-9]+\.(?=[a-z])")
_VERSION_DOT = re.compile(r"(?<=\d)\.(?=\d)")
_CLAUDE_VERSION_FIRST = re.compile(r"claude-(\d(?:-\d)?)-([a-z]+)")
_MONTH, _DAY = r"(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
_SNAPSHOT_MARK = re.compile(
    rf"""(?:
        [-@]20\d\d-?{_MONTH}-?{_DAY}
      | -{_MONTH}-?{_DAY} | -2\d{_MONTH} | -{_MONTH}-20\d\d
      | [-@](?:latest|00\d)
      | :\d | \[1m\]
    )$""",
    re.VERBOSE,
)
_BEDROCK_VERSION = re.compile(r"-v\d:\d$")
_CLAUDE_REVISION = re.compile(r"-v\d$")  # only for Claude: deepseek-v3 is a model, not a revision
_RELEASE_MARKS = re.compile(r"(?:-(?:preview|exp|beta|\d{4,8}|\d\d-\d\d(?:\d\d)?))+|(?<=-\d{3})-v\d")
_OWN_MODELS = {"anthropic": "claude", "gcp.gemini": "gem", "x_ai": "grok", "deepseek": "deepseek"}
_MOST_PARTS = 8


def canonical(name: str) -> str:
    """One spelling for case, 4.5 against 4-5, and Claude's family before or after its version."""
    name = _VERSION_DOT.sub("-", name.strip().lower())
    return _CLAUDE_VERSION_FIRST.sub(_claude_family_first, name)


def _claude_family_first(found: re.Match[str]) -> str:
    version, family = found.groups()
    return found[0] if family == "latest" else f"claude-{family}-{version}"


def undecorations(name: str) -> list[str]:
    """A canonical name, then each shorter form as vendor paths, ARN, region and vendor come off."""
    parts = name.rsplit("/", _MOST_PARTS)
    forms = ["/".join(parts[at:]) for at in range(len(parts))]
    for prefix in (_REGION, _BEDROCK_VENDOR):
        if found := prefix.match(forms[-1]):
            forms.append(forms[-1][found.end() :])
    return forms


def stems(name: str) -> list[str]:
    """A canonical name, then each shorter form as snapshot marks come off."""
    found = [name]
    for _ in range(_MOST_PARTS):
        last = found[-1]
        mark = _SNAPSHOT_MARK.search(last) or ("claude" in last and _CLAUDE_REVISION.search(last))
        if not mark:
            break
        found.append(last[: mark.start()])
        if version := _BEDROCK_VERSION.search(last):
            found.append(last[: version.start()])
    return found


def region(name: str) -> str:
    """Bedrock's inference profile prefix in a canonical name, such as `us`."""
    found = _REGION.match(name.rpartition("/")[2])
    return found[0].rstrip(".") if found else ""


def may_serve(provider: str, model: str) -> bool:
    """Some providers serve only their own models."""
    return _OWN_MODELS.get(provider, "") in model.lower()


def is_a_release_of(response_model: str, request_model: str) -> bool:
    """Whether the reply names the model that was asked for, with only a build or a preview's mark behind."""
    if not request_model:
        return False
    served, asked = (undecorations(canonical(name))[-1] for name in (response_model, request_model))
    return served.startswith(asked) and _RELEASE_MARKS.fullmatch(served, len(asked)) is not None


# The name with no decoration and no snapshot mark: FAMILY["openai/GPT-4.1-2025-04-14"] is "gpt-4-1".
FAMILY: Memo[str, str] = Memo(lambda name: stems(undecorations(canonical(name))[-1])[-1])
