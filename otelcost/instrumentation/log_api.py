"""OpenTelemetry's logs API, whose modules had a leading underscore before 1.46."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

_NAME = "logs" if find_spec("opentelemetry.logs") else "_logs"

if TYPE_CHECKING:
    from opentelemetry.logs import Logger as Logger
    from opentelemetry.logs import LoggerProvider as LoggerProvider
    from opentelemetry.logs import get_logger_provider as get_logger_provider
else:
    _api = import_module(f"opentelemetry.{_NAME}")
    Logger, LoggerProvider, get_logger_provider = _api.Logger, _api.LoggerProvider, _api.get_logger_provider


def sdk(part: str = "") -> Any:
    return import_module(f"opentelemetry.sdk.{_NAME}{part}")


EXPORTER_MODULE = _NAME.replace("logs", "log_exporter")
