"""What fails an attempt, while the run goes on."""


class AttemptError(Exception):
    """A target gave no answer, or a scorer no score."""
