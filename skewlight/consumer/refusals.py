"""The exception that sets one message aside as a reject, while the rest of its batch goes on."""


class Refused(Exception):
    """One message cannot be used. The text is the reason that the user will read."""


def as_refusal(error: Exception) -> Refused:
    """Turn any error from reading one message into a refusal with a readable reason.

    Decoders raise all kinds of errors for odd input, so their callers catch every exception. Code
    inside such a `try` must not use the database, because an outage is no fault of the message.
    """
    if isinstance(error, Refused):
        return error
    if isinstance(error, RecursionError):
        return Refused("The message is nested too deeply.")
    cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
    return Refused(f"The message is not in the expected format: {cause or type(error).__name__}.")
