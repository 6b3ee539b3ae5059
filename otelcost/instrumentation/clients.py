"""The providers' clients, each hooked if and when the program imports it.

None offers public hooks for every instance, so a private name that is gone makes each run a floor.
"""

import sys
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from otelcost.instrumentation import bedrock, gemini, providers, stainless
from otelcost.instrumentation.faults import contained
from otelcost.instrumentation.patches import Hook, Hooks, Patches

_HOOKS: dict[str, list[Hook]] = {
    "openai": stainless.hooks("openai"),
    "anthropic": stainless.hooks("anthropic"),
    **gemini.HOOKS,
    "botocore.endpoint": bedrock.HOOKS,
}
# The official instrumentor of each, and one of the methods that it wraps.
_OFFICIAL = {
    "openai": ("OpenAIInstrumentor", "resources.chat.completions.Completions"),
    "anthropic": ("AnthropicInstrumentor", "resources.messages.Messages"),
}

_checked: set[str] = set()


def import_those_installed() -> None:
    """Importing takes a second, which is better spent now than inside the first call's span."""
    for library in _OFFICIAL:
        if library not in sys.modules and find_spec(library):
            with contained(f"import {library}"):
                import_module(library)


def _install(_: Patches) -> None:
    for module in _HOOKS:
        CLIENTS.when_imported(module, partial(_hook, module))


CLIENTS = Hooks(_install)


def _hook(module: str, patches: Patches) -> None:
    for place, name, wrapper in _HOOKS[module]:
        with contained(f"hook {module}.{place}.{name}", vital=True):
            patches.wrap(_find(module, place), name, wrapper)
    if module in _OFFICIAL:
        with contained(f"instrument {module}"):  # without it, each request gets a plainer span of our own
            _instrument_officially(module, patches)


def _find(module: str, place: str) -> Any:
    home, _, kind = f"{module}.{place}".rpartition(".")
    return getattr(import_module(home), kind)


def _instrument_officially(library: str, patches: Patches) -> None:
    name, place = _OFFICIAL[library]
    try:
        package = import_module(f"opentelemetry.instrumentation.genai.{library}")
    except ModuleNotFoundError:
        providers.warn_if_content_is_wanted(library)
        return
    if not hasattr(package, name) or (instrumentor := getattr(package, name)()).is_instrumented_by_opentelemetry:
        return  # the program uses it itself, or is in the middle of importing it
    joined = providers.JoinedProvider()
    instrumentor.instrument(tracer_provider=joined, logger_provider=joined, skip_dep_check=library in _checked)
    if instrumentor.is_instrumented_by_opentelemetry:
        _checked.add(library)
        methods = vars(_find(library, place))
        ours = methods["create"]
        # It takes off whichever wrapper is outermost, which by then may be another library's.
        patches.on_undo(lambda: methods["create"] is ours and instrumentor.uninstrument())
