"""Whether a request that ended in an error may still have been billed."""

import re
from collections.abc import Collection

from otelcost.core import traits
from otelcost.core.spans import Attributes
from otelcost.dialects import names

# The provider keeps working, and billing, after the client has stopped listening.
_INTERRUPTION = re.compile(  # for lower-case text, which is several times faster than ignoring case
    r"""time[ds]?[ _-]?out | deadline | cancel | abort | interrupt | generatorexit | terminated | premature
      | remoteprotocol | readerror | chunkedencoding | incomplete[ _-]?(?:read|chunk) | reset[ ]by[ ]peer
      | econnreset | connectionreset | broken[ ]?pipe | peer[ ]closed | disconnected | hang[ ]up
      | connectionclosed | connection[ ]was[ ]closed | responsestreaming
      | (?:^|\n|code:?[ ])5[02]4\b
      | transferencoding | streaming[ ]response.{0,20}connection[ ]error""",
    re.VERBOSE,
)
_STREAM_EVENT = re.compile(r"chunk|first token|gen_ai\.choice", re.IGNORECASE)
_CONNECTION_ERROR = re.compile(r"connection[ _]?error")
_RAISED = re.compile(r"^[\w.]+(?:Error|Exception)\b.*", re.MULTILINE)  # in a stack trace, frames are indented


def classify(attributes: Attributes) -> int:
    """FAILED for a refusal, or INTERRUPTED when the request may have been served."""
    streamed = any(_STREAM_EVENT.search(event.name) for event in attributes.events())
    if streamed or _was_interrupted(attributes) or _has_any(attributes, names.REPLY_SIGNS):
        return traits.INTERRUPTED
    return traits.FAILED


def broke_off(attributes: Attributes) -> bool:
    """Whether the error cut the reply short, rather than coming after it as a parsing error does."""
    return _was_interrupted(attributes) and not _has_any(attributes, names.FINISH_REASONS)


def _was_interrupted(attributes: Attributes) -> bool:
    exceptions = [event.attributes for event in attributes.events()]
    said = [attributes.span.status.message, attributes.get(names.ERROR_TYPE), attributes.get("error.message")]
    said += [each.get(key) for each in exceptions for key in ("exception.type", "exception.message")]
    words = "\n".join({str(each) for each in said if each}).lower()
    if _CONNECTION_ERROR.search(words):
        # Clients give one name to a connection that was never made and one that dropped. Its cause tells which.
        causes = [line for each in exceptions for line in _RAISED.findall(str(each.get("exception.stacktrace")))]
        words = "\n".join([words, *causes]).lower()
    return says_interrupted(words)


def says_interrupted(words: str) -> bool:
    return _INTERRUPTION.search(words.lower()) is not None


def _has_any(attributes: Attributes, signs: Collection[str]) -> bool:
    # Some emitters fill these in for a refusal too: with nothing, an id of their own, or the reason "error".
    fillers = ("[]", attributes.get("litellm.call_id"))
    for key in attributes.keys:
        value = attributes.get(key) if key in signs else None
        if value and value not in fillers and not (key in names.FINISH_REASONS and "error" in str(value).lower()):
            return True
    return False
