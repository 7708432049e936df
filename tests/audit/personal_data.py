"""Messages with personal data, and ways to see whether any of that data is still stored."""

import json

from harness.running import event
from skewlight.audit.sealing.verification import verify

PERSONS_ID = "customer-7-é/x"
SECRETS = [b"customer-7", b"SecretShop", b"Secret Street", b"secret-label", b"Secret note"]
PAYMENT_ID = "payment-5980"
PERSONAL_EVENT = event(PAYMENT_ID, context={"street": "Secret Street"})


def personal_messages(event_id=PERSONS_ID):
    """Return a valid event, an invalid one, a truncated one and a label, all with this id."""
    return [
        event(event_id, features={"shop": "SecretShop"}, context={"street": "Secret Street"}),
        event(event_id, features={"shop": "SecretShop", "age": 1}),
        event(event_id, features={"shop": "SecretShop"})[:-20],
        json.dumps({"id": event_id, "label": "secret-label"}, ensure_ascii=False).encode(),
    ]


def secrets_left(log):
    stored = log.everything()
    return [secret for secret in SECRETS if secret in stored]


def problems_with_journal(log):
    """Verify the log, and also compare it with the erasure journal."""
    outside = log.keys.checkpoint()
    result = verify(log.database, log.trusted, outside, erasures_file=log.keys.erasures_file)
    return "\n".join(result.problems)
