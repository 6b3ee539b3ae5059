"""What every wire format gives."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from otelcost.dialects.trajectory.model import Step


class Reply(NamedTuple):
    text: str
    steps: list[Step]  # the tools that the model asked for
    finish_reason: str | None
    fault: str | None = None  # why this is no answer, though it is paid for
    searches: int = 0  # billed, and missing from the usage object


class ChatApi(ABC):
    title: str
    provider: str  # as gen_ai.provider.name has it
    operation = "chat"
    default_url = ""
    reserved: frozenset[str]  # the fields of a request that `params` cannot set

    @abstractmethod
    def path(self, model: str) -> str: ...

    @abstractmethod
    def headers(self, key: str | None) -> dict[str, str]: ...

    @abstractmethod
    def body(self, model: str, system: str | None, question: str) -> dict[str, Any]: ...

    @abstractmethod
    def read(self, document: dict[str, Any], model: str) -> Reply:
        """Raises ValueError for a reply in another format."""
