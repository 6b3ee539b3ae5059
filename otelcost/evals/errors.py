"""What fails an attempt, while the run goes on."""


class AttemptError(Exception):
    """A target gave no answer, or a scorer no score."""


class SendError(AttemptError):
    """A request got no usable reply."""

    def __init__(
        self, message: str, kind: str, *, may_be_billed: bool, is_transient: bool, retry_after: str | None = None
    ) -> None:
        super().__init__(message)
        self.kind = kind  # for a span's error.type, which must not quote the reply
        self.may_be_billed = may_be_billed
        self.is_transient = is_transient
        self.retry_after = retry_after
