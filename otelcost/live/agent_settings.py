"""Coding agents send no usage until they are asked to."""

import os
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path


def with_telemetry(command: Sequence[str], endpoint: str) -> tuple[Sequence[str], dict[str, str]]:
    """The command and the further variables that have an agent report to this address."""
    program, *arguments = command
    match Path(program).name:
        case "claude":
            return command, {
                "CLAUDE_CODE_ENABLE_TELEMETRY": "1",
                "CLAUDE_CODE_ENHANCED_TELEMETRY_BETA": "1",  # only its spans show a stream that broke
                "OTEL_LOGS_EXPORTER": "otlp",
                "OTEL_LOGS_EXPORT_INTERVAL": "100",
                "OTEL_TRACES_EXPORT_INTERVAL": "100",
                "OTEL_EXPORTER_OTLP_PROTOCOL": os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL") or "http/protobuf",
            }
        case "gemini":
            return command, {
                "GEMINI_TELEMETRY_ENABLED": "true",
                "GEMINI_TELEMETRY_TARGET": "local",
                "GEMINI_TELEMETRY_OTLP_ENDPOINT": endpoint,
                "GEMINI_TELEMETRY_LOG_PROMPTS": "false",
            }
        case "codex":
            settings = ["-c", f"otel.exporter={_codex_exporter(endpoint)}", "-c", "otel.log_user_prompt=false"]
            return [program, *settings, *arguments], {}
    return command, {}


def _codex_exporter(endpoint: str) -> str:
    """Codex merges this with the exporter in its config, and refuses to start with two kinds."""
    config = Path(os.environ.get("CODEX_HOME") or "~/.codex").expanduser() / "config.toml"
    with suppress(OSError, ValueError, LookupError, TypeError):
        if "otlp-grpc" in tomllib.loads(config.read_text("utf-8"))["otel"]["exporter"]:
            return f'{{otlp-grpc={{endpoint="{endpoint}"}}}}'
    return f'{{otlp-http={{endpoint="{endpoint}/v1/logs",protocol="binary"}}}}'
