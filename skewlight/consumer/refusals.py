"""Why a message is set aside."""


class Refused(Exception):
    """Why one message is set aside."""


def as_refusal(error: Exception) -> Refused:
    """Any error from reading one message, as a reason for the person who mends it.

    Decoders raise all kinds of errors for odd input, so their callers catch every exception.
    Such a block must not touch the database, whose outage is no fault of the message.
    """
    if isinstance(error, Refused):
        return error
    if isinstance(error, RecursionError):
        return Refused("The message is nested too deeply.")
    cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
    return Refused(f"The message is not in the expected format: {cause or type(error).__name__}.")
